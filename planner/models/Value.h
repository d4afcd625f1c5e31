// JSON values that know where they stand, so that a complaint about one can name its place.
//
// Configs and families have keys that no list foresees, so they are read as trees and not with
// JsonReader. Everything here abandons on bad input.
#pragma once

#include "compiler/Diagnostic.h"

#include "llvm/Support/JSON.h"

namespace schedc::planner {

/// A file that holds one object. It may have Python's `Infinity` and `NaN`.
struct JsonFile {
  explicit JsonFile(SourcePtr source);

  /// The place of a path such as `text_config.layer_types[3]`, or of as much of it as is there.
  Location placeOf(llvm::StringRef path) const;

  SourcePtr source;
  llvm::json::Value root;
};

/// It refers to its file and its tree, which must outlive it.
class Value {
public:
  Value(const JsonFile &file, const llvm::json::Value &root) : file(&file), borrowed(&root) {}

  const llvm::json::Value &json() const { return borrowed ? *borrowed : owned; }
  /// Also if it is absent.
  bool isNull() const { return json().kind() == llvm::json::Value::Null; }
  bool isDefault() const { return isFilledIn; }

  /// Another value in the same place.
  Value with(llvm::json::Value other) const;
  /// What stands for this one if it is absent.
  Value defaultingTo(const Value &other) const;

  // Null is taken as an object with no members.
  bool has(llvm::StringRef key) const;
  Value operator[](llvm::StringRef key) const;
  /// In alphabetical order.
  std::vector<llvm::StringRef> keys() const;
  void allowOnly(llvm::ArrayRef<llvm::StringRef> known) const;

  /// Of a list or a string.
  size_t length() const;
  Value element(size_t index) const;

  double number() const;
  int wholeNumber(int least, int most) const;
  /// Null is false.
  bool flag() const;
  llvm::StringRef word() const;
  /// Where this word stands in `words`.
  size_t indexIn(llvm::ArrayRef<llvm::StringRef> words) const;

  /// "'KEY' `predicate`".
  Diagnostic complaint(const std::string &predicate, Code code = Code::Syntax) const;
  /// "'KEY' must `requirement`, but is VALUE", or that it is missing.
  [[noreturn]] void reject(const std::string &requirement, Code code = Code::Syntax) const;

private:
  const llvm::json::Object *object() const;

  const JsonFile *file;
  std::string path;
  const llvm::json::Value *borrowed;
  llvm::json::Value owned = nullptr;
  bool isFilledIn = false;
};

} // namespace schedc::planner
