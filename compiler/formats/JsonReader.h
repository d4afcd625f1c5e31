// Reads JSON value by value, for a caller that knows what to expect.
//
// llvm::json builds a tree that forgets where its values stood, refuses comments, and recurses
// without limit. Users' files need a place in every error, and a program can be very large.
#pragma once

#include "compiler/Diagnostic.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

/// Accepts `//`, `/* */` and `#` comments, and trailing commas. Every method abandons on bad input.
class JsonReader {
public:
  explicit JsonReader(SourcePtr file) : file(std::move(file)), rest(this->file->text) {}

  /// Calls `readValue` at the value of each member. A key outside `known`, or a repeated one, is an
  /// error.
  void readObject(llvm::ArrayRef<llvm::StringRef> known,
                  llvm::function_ref<void(llvm::StringRef key)> readValue);
  void readArray(llvm::function_ref<void()> readElement);
  std::string readString();
  double readNumber();
  int readInteger(int64_t least, int64_t most);
  bool readBoolean();
  /// Takes a `null` if one comes next.
  bool skipNull();
  /// Passes over an object, and sees only that it ends.
  void skipObject();
  void expectEnd();

  /// Moves to the value of the top-level object's member `key`, if it has one, looking at no other.
  bool seekMember(llvm::StringRef key);

  bool isAtArray() { return peek() == '['; }
  /// Where the next value begins.
  Location here();
  [[noreturn]] static void fail(Location where, std::string message);

private:
  char peek();
  bool skip(char token);
  [[noreturn]] void failExpecting(llvm::StringRef what);
  void readSequence(char open, char close, llvm::function_ref<void()> readItem);
  /// With its quotes and escapes.
  llvm::StringRef takeStringToken();

  SourcePtr file;
  llvm::StringRef rest;
};

} // namespace schedc
