#include "compiler/formats/ProgramJson.h"

#include "compiler/Limits.h"
#include "compiler/formats/JsonReader.h"
#include "compiler/formats/Version.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <array>

namespace schedc {
namespace {

using llvm::StringRef;

constexpr llvm::StringLiteral formatName = "schedc-program";
constexpr FormatVersion formatVersion = {"program", 1};

struct Operand {
  llvm::StringLiteral key;
  int Instruction::*field;
  /// The rank's count that bounds it.
  int RankProgram::*count;
};

constexpr std::array<Operand, 4> operands = {{
    {"waits", &Instruction::waits, &RankProgram::events},
    {"reads", &Instruction::reads, &RankProgram::slots},
    {"writes", &Instruction::writes, &RankProgram::slots},
    {"records", &Instruction::records, &RankProgram::events},
}};

void writeInstruction(const Instruction &each, llvm::ArrayRef<std::string> quotedPhases,
                      llvm::raw_ostream &out) {
  out << R"({"stream": ")" << nameOf(each.stream()) << R"(", "op": ")" << each.kind()
      << R"(", "stage": )" << each.action().stage;
  if (each.hasMicrobatch())
    out << ", \"microbatch\": " << each.action().microbatch;
  if (each.step.joinsNext)
    out << ", \"overlaps_next\": true";
  for (const Operand &operand : operands)
    if (each.*operand.field != none)
      out << ", \"" << operand.key << "\": " << each.*operand.field;
  if (each.step.phase != 0)
    out << ", \"phase\": " << quotedPhases[each.step.phase];
  out << '}';
}

class Reader {
public:
  explicit Reader(const SourcePtr &file) : file(file), json(file) {
    program.provenance.file = file;
  }

  Program read() && {
    checkFormat();
    json.readObject({"format", "version", "microbatches", "rank_of_stage", "ranks"},
                    [&](StringRef key) {
                      if (key == "format")
                        json.readString();
                      else if (key == "version")
                        json.readNumber();
                      else if (key == "microbatches")
                        program.shape.microbatches = json.readInteger(1, limits::actions);
                      else if (key == "rank_of_stage")
                        json.readArray([&] { readStage(); });
                      else
                        json.readArray([&] { readRank(); });
                    });
    json.expectEnd();
    checkShape();
    for (const RankProgram &rank : program.ranks)
      checkRank(rank);
    return std::move(program);
  }

private:
  void checkFormat() const {
    JsonReader format(file);
    if (!format.seekMember("format") || format.readString() != formatName)
      JsonReader::fail({file}, text(R"(this is no program: it lacks "format": "{0}")", formatName));
    formatVersion.requireMemberOf(file);
  }

  void readStage() {
    if (program.shape.stages() == limits::stages)
      abandon(pastLimit(limits::stages, "stages", json.here()));
    program.shape.rankOfStage.push_back(json.readInteger(0, limits::ranks - 1));
  }

  void readRank() {
    if (++program.shape.ranks > limits::ranks)
      abandon(pastLimit(limits::ranks, "ranks", json.here()));
    RankProgram &rank = program.ranks.emplace_back();
    const Location where = json.here();
    json.readObject({"slots", "events", "instructions"}, [&](StringRef key) {
      if (key == "instructions")
        json.readArray([&] { rank.instructions.push_back(readInstruction()); });
      else
        (key == "slots" ? rank.slots : rank.events) = json.readInteger(0, INT32_MAX);
    });
    if (std::max(rank.slots, rank.events) > std::ssize(rank.instructions))
      JsonReader::fail(where, "this rank has more slots or events than instructions");
  }

  Instruction readInstruction() {
    const Location where = json.here();
    Instruction each{Op::Compute, {{none, Pass::Forward, none}, where.offset}};
    std::string kind;
    std::string stream;
    json.readObject({"stream", "op", "stage", "microbatch", "overlaps_next", "phase", "waits",
                     "reads", "writes", "records"},
                    [&](StringRef key) {
                      if (key == "stream" || key == "op")
                        (key == "op" ? kind : stream) = json.readString();
                      else if (key == "stage")
                        each.step.action.stage = json.readInteger(0, limits::stages);
                      else if (key == "microbatch")
                        each.step.action.microbatch = json.readInteger(0, limits::actions);
                      else if (key == "overlaps_next")
                        each.step.joinsNext = json.readBoolean();
                      else if (key == "phase")
                        each.step.phase = program.provenance.internPhase(json.readString(), where);
                      else
                        each.*std::ranges::find(operands, key, &Operand::key)->field =
                            json.readInteger(0, INT32_MAX);
                    });

    const std::optional<Instruction> model = instructionOfKind(kind);
    if (!model)
      JsonReader::fail(where, "unknown \"op\" " + quote(kind));
    each.op = model->op;
    each.step.action.pass = model->action().pass;
    if (stream != nameOf(each.stream()))
      JsonReader::fail(where,
                       text(R"({0} needs "stream": "{1}")", each.kind(), nameOf(each.stream())));
    if (each.action().stage == none || each.hasMicrobatch() == (each.action().microbatch == none))
      JsonReader::fail(where, text(R"({0} takes a "stage" and {1} "microbatch")", each.kind(),
                                   each.hasMicrobatch() ? "a" : "no"));
    each.step.action.microbatch = std::max(each.action().microbatch, 0);
    return each;
  }

  void checkShape() const {
    const Shape &shape = program.shape;
    if (shape.ranks == 0 || shape.stages() == 0 || shape.microbatches == 0)
      JsonReader::fail({file}, R"(a program needs "microbatches", "rank_of_stage" and "ranks")");
    if (std::optional<Diagnostic> past =
            checkSize(shape.ranks, shape.stages(), shape.microbatches, {file}))
      abandon(std::move(*past));
    if (const int highest = std::ranges::max(shape.rankOfStage); highest >= shape.ranks)
      JsonReader::fail({file}, text(R"("rank_of_stage" names rank {0}, but "ranks" lists {1})",
                                    highest, shape.ranks));
    for (const auto &[rank, stages] : llvm::enumerate(shape.stagesByRank()))
      if (stages.empty())
        abandon(
            {Code::Malformed, text("rank {0} has no stage", rank), {file}, static_cast<int>(rank)});
  }

  void checkRank(const RankProgram &rank) const {
    for (size_t at = 0; at < rank.instructions.size(); ++at) {
      const Instruction &each = rank.instructions[at];
      const auto fail = [&](const std::string &why) {
        JsonReader::fail(program.provenance.locate(each.step), each.name() + " " + why);
      };
      if (!program.shape.contains(each.action()))
        fail("lies outside the program's " + program.shape.str());
      for (const Operand &operand : operands)
        if (each.*operand.field >= rank.*operand.count)
          fail(text("{0} number {1}, but its rank has only {2}", operand.key, each.*operand.field,
                    rank.*operand.count));
      if (!each.step.joinsNext)
        continue;
      const Instruction *next =
          at + 1 < rank.instructions.size() ? &rank.instructions[at + 1] : nullptr;
      if (!next || next->step.joinsNext || !each.canOverlapWith(*next))
        fail(text("cannot overlap what follows: {0}", overlapRule));
    }
  }

  const SourcePtr &file;
  JsonReader json;
  Program program;
};

} // namespace

void writeProgram(const Program &program, llvm::raw_ostream &out) {
  std::vector<std::string> quotedPhases;
  quotedPhases.reserve(program.provenance.phases.size());
  for (const std::string &phase : program.provenance.phases)
    quotedPhases.push_back(text("{0}", llvm::json::Value(phase)));

  out << "{\n  \"format\": \"" << formatName << "\",\n  \"version\": " << formatVersion.current
      << ",\n  \"microbatches\": " << program.shape.microbatches << ",\n  \"rank_of_stage\": [";
  llvm::interleaveComma(program.shape.rankOfStage, out);
  out << "],\n  \"ranks\": [";
  llvm::ListSeparator ranks(",");
  for (const RankProgram &rank : program.ranks) {
    out << ranks << "\n    {\"slots\": " << rank.slots << ", \"events\": " << rank.events
        << ", \"instructions\": [";
    llvm::ListSeparator lines(",");
    for (const Instruction &each : rank.instructions)
      writeInstruction(each, quotedPhases, out << lines << "\n      ");
    out << "\n    ]}";
  }
  out << "\n  ]\n}\n";
}

llvm::Expected<Program> readProgram(const SourcePtr &file) {
  return attempt([&] { return Reader(file).read(); });
}

} // namespace schedc
