// Schedules written inline, and refusals as text to compare.
#pragma once

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "dsl/Load.h"

#include <gmock/gmock.h>

namespace schedc::test {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

/// "deadlock 1:5: the message", and its notes on the following lines.
inline std::string summaryOf(const Diagnostic &diagnostic) {
  const Location &where = diagnostic.where;
  return nameOf(diagnostic.code).str() +
         (where ? text(" {0}:{1}", where.line(), where.column()) : "") + ": " +
         diagnostic.fullMessage();
}

/// The summary of a refusal, or "ok".
inline std::string verdictOf(llvm::Error error) {
  return error ? summaryOf(diagnosticOf(std::move(error))) : "ok";
}
template <typename T> std::string verdictOf(llvm::Expected<T> result) {
  return verdictOf(result.takeError());
}

/// Throws a refusal, which fails the test.
template <typename T> T valueOf(llvm::Expected<T> result) {
  if (!result)
    throw std::runtime_error(verdictOf(result.takeError()));
  return std::move(*result);
}

inline SourcePtr fileOf(std::string name, std::string bytes) {
  return valueOf(decodeText(std::move(name), std::move(bytes)));
}

/// What `write` writes. Throws if it refuses.
inline std::string outputOf(Writer write) {
  std::string output;
  llvm::raw_string_ostream out(output);
  if (llvm::Error error = write(out))
    throw std::runtime_error(verdictOf(std::move(error)));
  return output;
}

inline llvm::Expected<Source> readCsv(std::string csv) {
  Warnings ignored;
  return readSource(fileOf("test.csv", std::move(csv)), {}, ignored);
}

inline llvm::Expected<Source> readSched(std::string script, const dsl::Arguments &shape) {
  Warnings ignored;
  return readSource(fileOf("test.sched", std::move(script)), shape, ignored);
}

/// A library schedule or a file. Throws if it is refused.
inline Source sourceNamed(llvm::StringRef name, const dsl::Arguments &shape = {}) {
  Warnings ignored;
  return valueOf(loadSource(name, shape, ignored));
}

/// A library schedule at this shape or, if it requires another, at the next that all of them take.
inline Source sourceNear(llvm::StringRef name, int ranks, int microbatches) {
  Warnings ignored;
  if (auto source = llvm::expectedToOptional(loadSource(name, {ranks, microbatches}, ignored)))
    return std::move(*source);
  ranks += ranks % 2;
  return sourceNamed(name, {ranks, std::max(2 * ranks, microbatches + microbatches % 2)});
}

inline Costs costsFor(const Source &source, std::string json = "{}") {
  return valueOf(readCosts(fileOf("costs.json", std::move(json)), source.shape().stages()));
}

/// "0F0 0F1|0B0 0B1 / 1F0 ...", with a slash between ranks.
inline std::string rowsOf(const Schedule &schedule) {
  std::string rows;
  for (int rank = 0; rank < schedule.shape.ranks; ++rank) {
    rows += rank == 0 ? "" : " /";
    for (int at = schedule.rowBegin(rank); at < schedule.rowEnd(rank); at = schedule.nextCell(at))
      rows += (rows.empty() ? "" : " ") + nameOf(schedule.cell(at));
  }
  return rows;
}
inline std::string rowsOf(llvm::Expected<Source> source) {
  return source ? rowsOf(*source->schedule()) : verdictOf(source.takeError());
}

inline std::string repeated(const std::string &piece, size_t count) {
  std::string result;
  while (count-- > 0)
    result += piece;
  return result;
}

} // namespace schedc::test
