#include "compiler/formats/ReadTorchCsv.h"

#include "compiler/Limits.h"
#include "compiler/formats/Table.h"
#include "compiler/formats/TorchWaits.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

using llvm::StringRef;

/// Takes the digits off the front of `text`. A number past every limit is clamped to one that is.
std::optional<int> takeNumber(StringRef &text) {
  constexpr int64_t ceiling = 2 * limits::actions;
  int64_t value = 0;
  size_t length = 0;
  for (; length < text.size() && llvm::isDigit(text[length]); ++length)
    value = std::min(ceiling, value * 10 + (text[length] - '0'));
  text = text.drop_front(length);
  return length == 0 ? std::nullopt : std::optional(static_cast<int>(value));
}

/// Takes a label such as "Rank 3", "gpu_3:" or a bare "3" off the front of a row.
std::optional<int> takeRankLabel(StringRef &line) {
  StringRef rest = line;
  const StringRef cell = takeCell(rest);
  StringRef label = cell.split(':').first;
  for (const StringRef word : {"pp", "rank", "gpu", "device", "worker", "r"})
    if (label.consume_front_insensitive(word))
      label = trimCell(label.ltrim("_-#"));
  const std::optional<int> rank = takeNumber(label);
  if (!rank || !trimCell(label).empty())
    return std::nullopt;
  line = cell.contains(':') ? line.split(':').second : rest;
  return rank;
}

/// Tells a mistyped action, which is an error, from the words of a title such as "1F1B, 4 ranks".
bool resemblesAction(StringRef cell) {
  if (cell.starts_with_insensitive("1F1B"))
    return false;
  cell = cell.ltrim("( ");
  if (!takeNumber(cell))
    return false;
  StringRef afterKind = cell.drop_while(llvm::isAlpha);
  return afterKind.size() < cell.size() && takeNumber(afterKind);
}

struct Census {
  int64_t actions = 0;
  /// Sends, receives, collectives and waits.
  int64_t others = 0;
};

/// Counts cells by the letter that follows their stage, many times faster than they can be read.
Census censusOf(StringRef text) {
  Census census;
  for (size_t index = 1; index < text.size(); ++index) {
    if (!llvm::isDigit(text[index - 1]) || !llvm::isAlpha(text[index]))
      continue;
    // R and W are verbs, but RECV, RESHARD, REDUCE_GRAD and the waits are not.
    const StringRef kind = text.substr(index);
    const bool isVerb = passOf(llvm::toUpper(kind.front())) &&
                        !kind.starts_with_insensitive("RE") &&
                        !kind.starts_with_insensitive(waitPrefix);
    ++(isVerb ? census.actions : census.others);
  }
  return census;
}

struct ParsedCell {
  llvm::SmallVector<Instruction, 2> parts;
  /// Which parts were spelt BW, the transitional dialect's whole backward.
  std::array<bool, 2> isBW = {};
  /// The cell waits for its part.
  bool isWait = false;
};

class Reader {
public:
  Reader(const SourcePtr &file, Warnings &warnings) : file(file), warnings(warnings) {
    program.provenance.file = file;
    program.provenance.isTable = true;
  }

  Program read() && {
    // Before reading, which would take gigabytes to get as far as a limit.
    const Census census = censusOf(file->text);
    if (census.actions > limits::actions)
      abandon(pastLimit(limits::actions, "actions", {file}));
    if (census.others > limits::communicationCells)
      abandon(pastLimit(limits::communicationCells, "communication cells", {file}));

    for (StringRef rest = file->text; !rest.empty();) {
      StringRef line;
      std::tie(line, rest) = rest.split('\n');
      if (!line.empty() && !trimCell(line).starts_with("#") && !isHeading(line))
        readRow(line);
    }
    if (actions == 0)
      abandon({Code::Syntax,
               "no actions found: expected a row of cells such as 0F0,0B0 for each rank",
               {file}});
    program.shape.ranks = static_cast<int>(program.ranks.size());
    waits.resize(program.ranks.size());
    modernize();
    if (std::optional<Diagnostic> fault = checkWaits(program, waits))
      warnings.push_back(std::move(*fault));
    return std::move(program);
  }

private:
  /// Takes an action such as "2I5" or "2UNSHARD" off the front of `text`.
  bool takePart(StringRef &text, ParsedCell &cell) const {
    const auto offset = static_cast<uint32_t>(text.data() - file->text.data());
    const std::optional<int> stage = takeNumber(text);
    StringRef kind = text.take_while(
        [](char character) { return llvm::isAlpha(character) || character == '_'; });
    text = text.drop_front(kind.size());
    const std::optional<int> microbatch = takeNumber(text);
    const bool isBW = kind.equals_insensitive("BW");
    const bool isWait = kind.consume_front_insensitive(waitPrefix);
    std::optional<Instruction> part = instructionOfKind(isBW ? "B" : kind);
    if (!stage || !part || part->hasMicrobatch() != microbatch.has_value() ||
        (isWait && !needsWait(*part)))
      return false;
    cell.isWait |= isWait;
    // An Action has room for no stage far past the limit. This one is past it too.
    const int clamped = std::min(*stage, int{limits::stages});
    part->step = {{clamped, part->action().pass, microbatch.value_or(0)}, offset};
    cell.isBW[cell.parts.size()] = isBW;
    cell.parts.push_back(*part);
    return true;
  }

  bool parse(StringRef text, ParsedCell &cell) const {
    const auto skip = [&](StringRef token) {
      const bool found = (text = text.ltrim()).consume_front_insensitive(token);
      text = text.ltrim();
      return found;
    };
    // A spreadsheet that takes the semicolon for its own saves the halves as two cells.
    const auto skipSeparator = [&] {
      const StringRef gap = text.take_until(llvm::isDigit);
      text = text.drop_front(gap.size());
      return gap.find_first_not_of(" \"';,\t") == StringRef::npos;
    };
    if (text.front() == '(')
      return skip("(") && takePart(text, cell) && skipSeparator() && takePart(text, cell) &&
             skip(")") && skip("OVERLAP_F_B") && text.empty() && !cell.isWait;
    if (!takePart(text, cell))
      return false;
    if (cell.parts[0].isTransfer() && text.consume_front("_"))
      return takePart(text, cell) && cell.parts[1].isTransfer() && text.empty() && !cell.isWait;
    return text.empty();
  }

  /// A title or a header: it comes before the first rank's row, and holds nothing like an action.
  bool isHeading(StringRef line) const {
    if (!program.ranks.empty())
      return false;
    takeRankLabel(line);
    while (!line.empty()) {
      ParsedCell ignored;
      const StringRef cell = takeCell(line);
      if (!cell.empty() && (parse(cell, ignored) || resemblesAction(cell)))
        return false;
    }
    return true;
  }

  void readRow(StringRef line) {
    const Location start = locate(file, line);
    const int rank = static_cast<int>(program.ranks.size());
    const std::optional<int> label = takeRankLabel(line);
    if (label && *label != rank)
      abandon(
          Diagnostic{Code::Syntax,
                     text("this row is labelled rank {0}, but it stands where rank {1}'s belongs",
                          *label, rank),
                     start}
              .note("rows are in the order of their ranks, from 0"));
    RankProgram row;
    const Census census = censusOf(line);
    row.instructions.reserve(census.actions + census.others);
    const int64_t actionsBefore = actions;
    waits.resize(rank + 1);
    while (!line.empty())
      if (const StringRef cell = takeCell(line); !cell.empty())
        readCell(cell, rank, row.instructions);
    if (row.instructions.empty() && waits[rank].empty() && !label)
      return;
    if (actions == actionsBefore)
      abandon({Code::Malformed, text("rank {0} has no actions: every rank needs a stage", rank),
               start, rank});
    program.ranks.push_back(std::move(row));
  }

  void readCell(StringRef spelling, int rank, std::vector<Instruction> &row) {
    const auto fail = [&](const char *what, const char *hint) {
      const Location where = locate(file, spelling);
      abandon(Diagnostic{
          Code::Syntax,
          text("rank {0}, cell {1}: {2} {3}", rank, cellNumberAt(where), quote(spelling), what),
          where, rank}
                  .note(hint));
    };
    ParsedCell cell;
    if (!parse(spelling, cell))
      fail("is not an action",
           "a cell looks like 2F5, 2B5, 2I5, 2W5, (0F7;3B2)OVERLAP_F_B, 2SEND_F5, "
           "2RECV_B5, 2UNSHARD, 2RESHARD or 2REDUCE_GRAD");
    if (cell.isWait) {
      waits[rank].push_back({static_cast<int>(row.size()), cell.parts.front()});
      return;
    }
    const Instruction &first = cell.parts.front();
    const Instruction &last = cell.parts.back();
    if (spelling.front() == '(' && !first.canOverlapWith(last))
      fail("cannot overlap", overlapRule);
    cell.parts.front().step.joinsNext = cell.parts.size() == 2;

    for (size_t index = 0; index < cell.parts.size(); ++index) {
      const Instruction &part = cell.parts[index];
      if (part.op == Op::Compute)
        count(part, rank, cell.isBW[index]);
      row.push_back(part);
    }
  }

  /// Grows the shape to hold `part`, and notes what it says about the dialect.
  void count(const Instruction &part, int rank, bool isBW) {
    Shape &shape = program.shape;
    const Action action = part.action();
    ++actions;
    if (!shape.contains(action) || rank >= limits::ranks) {
      const int stages = std::max(shape.stages(), action.stage + 1);
      shape.microbatches = std::max(shape.microbatches, action.microbatch + 1);
      if (auto past =
              checkSize(rank + 1, stages, shape.microbatches, program.provenance.locate(part.step)))
        abandon(std::move(*past));
      shape.rankOfStage.resize(stages, none);
    }
    if (shape.rankOfStage[action.stage] == none)
      shape.rankOfStage[action.stage] = rank;

    if (isBW)
      offsetsOfBW.push_back(part.step.offset);
    hasInput |= action.pass == Pass::Input;
    if (action.pass == Pass::Weight && !firstWeight)
      firstWeight = program.provenance.locate(part.step);
  }

  /// Both older dialects write B for today's I. One has BW for the whole backward; the other has
  /// no I, and so gives itself away by its W.
  void modernize() {
    const bool isTransitional = !offsetsOfBW.empty();
    if (!isTransitional && (hasInput || !firstWeight))
      return;
    for (RankProgram &rank : program.ranks)
      for (Instruction &instruction : rank.instructions)
        if (instruction.op == Op::Compute && instruction.action().pass == Pass::Backward &&
            !std::ranges::binary_search(offsetsOfBW, instruction.step.offset))
          instruction.step.action.pass = Pass::Input;
    warnings.push_back(
        Diagnostic{Code::Dialect,
                   isTransitional ? "an older dialect: reading BW as B, and B as I"
                                  : "an older dialect, with W but no I: reading B as I",
                   isTransitional ? Location{file, offsetsOfBW.front()} : firstWeight}
            .note("today's PyTorch refuses it; `schedc compile` writes it in today's dialect"));
  }

  const SourcePtr &file;
  Warnings &warnings;
  Program program;
  Waits waits;
  int64_t actions = 0;
  std::vector<uint32_t> offsetsOfBW;
  bool hasInput = false;
  Location firstWeight;
};

} // namespace

llvm::Expected<Program> readTorchCsv(const SourcePtr &file, Warnings &warnings) {
  return attempt([&] { return Reader(file, warnings).read(); });
}

} // namespace schedc
