#include "compiler/formats/ProgramJson.h"

#include "compiler/Limits.h"
#include "compiler/ShapeBuilder.h"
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
constexpr FormatVersion formatVersion = {"program", 2};

struct Operand {
  llvm::StringLiteral key;
  int Instruction::*field;
  /// The rank's count that bounds it.
  int RankProgram::*count;

  bool isSlots() const { return count == &RankProgram::slots; }
};

constexpr std::array<Operand, 4> operands = {{
    {"waits", &Instruction::waits, &RankProgram::events},
    {"reads", &Instruction::reads, &RankProgram::slots},
    {"writes", &Instruction::writes, &RankProgram::slots},
    {"records", &Instruction::records, &RankProgram::events},
}};

void writeShape(const Shape &shape, llvm::raw_ostream &out) {
  out << "  \"microbatches\": " << shape.microbatches << ",\n";
  if (shape.slices > 1)
    out << "  \"slices\": " << shape.slices << ",\n";
  if (shape.copies.empty()) {
    out << "  \"rank_of_stage\": [";
    llvm::interleaveComma(shape.rankOfStage, out);
    out << "],\n";
  } else {
    llvm::ListSeparator lines(",");
    out << "  \"copies\": [";
    for (const auto &[stage, copies] : llvm::enumerate(shape.copies))
      for (const Copy &copy : copies)
        out << lines << "\n    {\"stage\": " << stage << ", \"rank\": " << copy.rank
            << ", \"takes\": [" << copy.begin << ", " << copy.end << "]}";
    out << "\n  ],\n";
  }
  if (shape.graph.empty())
    return;
  llvm::ListSeparator edges;
  out << "  \"edges\": [";
  for (const auto &[from, neighbours] : llvm::enumerate(shape.graph))
    for (const int to : neighbours.after)
      out << edges << '[' << from << ", " << to << ']';
  out << "],\n";
}

void writeInstruction(const RankProgram &rank, const Instruction &instruction,
                      llvm::ArrayRef<std::string> quotedPhases, llvm::raw_ostream &out) {
  out << R"({"stream": ")" << nameOf(instruction.stream()) << R"(", "op": ")" << instruction.kind()
      << R"(", "stage": )" << instruction.action().stage;
  if (instruction.hasMicrobatch())
    out << ", \"microbatch\": " << instruction.action().microbatch;
  if (instruction.distance != 1)
    out << ", \"peer_stage\": " << instruction.peerStage();
  if (instruction.step.joinsNext)
    out << ", \"overlaps_next\": true";
  for (const Operand &operand : operands) {
    const llvm::ArrayRef<int> numbers = rank.slotsIn(instruction.*operand.field);
    if (numbers.empty())
      continue;
    out << ", \"" << operand.key << "\": " << (numbers.size() > 1 ? "[" : "");
    llvm::interleaveComma(numbers, out);
    out << (numbers.size() > 1 ? "]" : "");
  }
  if (instruction.step.phase != 0)
    out << ", \"phase\": " << quotedPhases[instruction.step.phase];
  out << '}';
}

class Reader {
public:
  explicit Reader(const SourcePtr &file) : file(file), json(file) {
    program.provenance.file = file;
  }

  Program read() && {
    checkFormat();
    json.readObject({"format", "version", "microbatches", "rank_of_stage", "ranks", "copies",
                     "edges", "slices"},
                    [&](StringRef key) { readMember(key); });
    json.expectEnd();
    checkShape();
    for (const RankProgram &rank : program.ranks)
      checkRank(rank);
    return std::move(program);
  }

private:
  void checkFormat() {
    JsonReader format(file);
    if (!format.seekMember("format") || format.readString() != formatName)
      JsonReader::fail({file}, text(R"(this is no program: it lacks "format": "{0}")", formatName));
    version = formatVersion.requireMemberOf(file);
  }

  void requireVersion2(const Location &where, StringRef what) const {
    if (version < 2)
      JsonReader::fail(where, text(R"({0} needs "version": 2)", what));
  }

  void readMember(StringRef key) {
    const Location where = json.here();
    if (key == "copies" || key == "edges" || key == "slices")
      requireVersion2(where, quote(key));
    if (key == "format")
      json.readString();
    else if (key == "version")
      json.readNumber();
    else if (key == "microbatches")
      program.shape.microbatches = json.readInteger(1, limits::actions);
    else if (key == "slices")
      declarations.setSlices(json.readInteger(1, limits::actions), where);
    else if (key == "rank_of_stage")
      json.readArray([&] { readStage(); });
    else if (key == "copies")
      json.readArray([&] { readCopy(); });
    else if (key == "edges")
      json.readArray([&] { readEdge(); });
    else
      json.readArray([&] { readRank(); });
  }

  std::vector<int> readIntegers() {
    std::vector<int> numbers;
    json.readArray([&] { numbers.push_back(json.readInteger(0, INT32_MAX)); });
    return numbers;
  }

  ShapeBuilder::Range readPair() {
    const Location where = json.here();
    const std::vector<int> numbers = readIntegers();
    if (numbers.size() != 2)
      JsonReader::fail(where, "expected a list of two numbers");
    return {numbers.front(), numbers.back()};
  }

  void readEdge() {
    const Location where = json.here();
    const auto [from, to] = readPair();
    declarations.addEdge(from, to, where);
  }

  void readCopy() {
    const Location where = json.here();
    int stage = none;
    int rank = none;
    std::optional<ShapeBuilder::Range> takes;
    json.readObject({"stage", "rank", "takes"}, [&](StringRef key) {
      if (key == "takes")
        takes = readPair();
      else
        (key == "stage" ? stage : rank) = json.readInteger(0, INT32_MAX);
    });
    if (stage == none || rank == none)
      JsonReader::fail(where, R"(a copy needs a "stage" and a "rank")");
    declarations.addStage(stage, rank, takes, where);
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
        json.readArray([&] { rank.instructions.push_back(readInstruction(rank)); });
      else
        (key == "slots" ? rank.slots : rank.events) = json.readInteger(0, INT32_MAX);
    });
    if (std::max(rank.slots, rank.events) > std::ssize(rank.instructions))
      JsonReader::fail(where, "this rank has more slots or events than instructions");
  }

  int readOperand(const Operand &operand, RankProgram &rank) {
    if (!operand.isSlots() || !json.isAtArray())
      return json.readInteger(0, INT32_MAX);
    requireVersion2(json.here(), "a list of slots");
    return rank.operandFor(readIntegers());
  }

  Instruction readInstruction(RankProgram &rank) {
    const Location where = json.here();
    Instruction instruction{Op::Compute, {{none, Pass::Forward, none}, where.offset}};
    std::string kind;
    std::string stream;
    int peerStage = none;
    json.readObject(
        {"stream", "op", "stage", "microbatch", "overlaps_next", "phase", "waits", "reads",
         "writes", "records", "peer_stage"},
        [&](StringRef key) {
          if (key == "stream" || key == "op")
            (key == "op" ? kind : stream) = json.readString();
          else if (key == "stage")
            instruction.step.action.stage = json.readInteger(0, limits::stages);
          else if (key == "microbatch")
            instruction.step.action.microbatch = json.readInteger(0, limits::actions);
          else if (key == "overlaps_next")
            instruction.step.joinsNext = json.readBoolean();
          else if (key == "phase")
            instruction.step.phase = program.provenance.internPhase(json.readString(), where);
          else if (key == "peer_stage")
            peerStage = json.readInteger(0, limits::stages);
          else if (const auto *operand = std::ranges::find(operands, key, &Operand::key))
            instruction.*operand->field = readOperand(*operand, rank);
        });

    const std::optional<Instruction> model = instructionOfKind(kind);
    if (!model)
      JsonReader::fail(where, "unknown \"op\" " + quote(kind));
    instruction.op = model->op;
    instruction.step.action.pass = model->action().pass;
    if (stream != nameOf(instruction.stream()))
      JsonReader::fail(where, text(R"({0} needs "stream": "{1}")", instruction.kind(),
                                   nameOf(instruction.stream())));
    if (instruction.action().stage == none ||
        instruction.hasMicrobatch() == (instruction.action().microbatch == none))
      JsonReader::fail(where, text(R"({0} takes a "stage" and {1} "microbatch")",
                                   instruction.kind(), instruction.hasMicrobatch() ? "a" : "no"));
    instruction.step.action.microbatch = std::max(instruction.action().microbatch, 0);
    if (needsVersion2(instruction.action().pass) || peerStage != none)
      requireVersion2(where, peerStage == none ? instruction.kind() : R"("peer_stage")");
    if (peerStage != none && !(instruction.isTransfer() && instruction.setPeerStage(peerStage)))
      JsonReader::fail(where, text(R"({0} of stage {1} cannot have "peer_stage": {2})",
                                   instruction.kind(), int{instruction.action().stage}, peerStage));
    return instruction;
  }

  void checkShape() {
    Shape &shape = program.shape;
    if (shape.stages() > 0 && declarations.stages() > 0)
      JsonReader::fail({file}, R"(a program has "rank_of_stage" or "copies", but not both)");
    if (shape.ranks == 0 || shape.stages() + declarations.stages() == 0 || shape.microbatches == 0)
      JsonReader::fail({file}, R"(a program needs "microbatches", "rank_of_stage" and "ranks")");
    shape = declarations.build(shape, {file});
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
    for (size_t index = 0; index < rank.instructions.size(); ++index) {
      const Instruction &instruction = rank.instructions[index];
      const auto fail = [&](const std::string &why) {
        JsonReader::fail(program.provenance.locate(instruction.step),
                         instruction.name() + " " + why);
      };
      if (!program.shape.contains(instruction.action()))
        fail("lies outside the program's " + program.shape.str());
      for (const Operand &operand : operands)
        for (const int number : rank.slotsIn(instruction.*operand.field))
          if (number >= rank.*operand.count)
            fail(text("{0} number {1}, but its rank has only {2}", operand.key, number,
                      rank.*operand.count));
      if (!instruction.step.joinsNext)
        continue;
      const Instruction *next =
          index + 1 < rank.instructions.size() ? &rank.instructions[index + 1] : nullptr;
      if (!next || next->step.joinsNext || !instruction.canOverlapWith(*next))
        fail(text("cannot overlap what follows: {0}", overlapRule));
    }
  }

  const SourcePtr &file;
  JsonReader json;
  int version = 0;
  ShapeBuilder declarations;
  Program program;
};

} // namespace

void writeProgram(const Program &program, llvm::raw_ostream &out) {
  std::vector<std::string> quotedPhases;
  quotedPhases.reserve(program.provenance.phases.size());
  for (const std::string &phase : program.provenance.phases)
    quotedPhases.push_back(text("{0}", llvm::json::Value(phase)));

  // What an earlier release could read is written so that it still can.
  const int version = featuresOfVersion2(program.schedule()).empty() ? 1 : 2;
  out << "{\n  \"format\": \"" << formatName << "\",\n  \"version\": " << version << ",\n";
  writeShape(program.shape, out);
  out << "  \"ranks\": [";
  llvm::ListSeparator ranks(",");
  for (const RankProgram &rank : program.ranks) {
    out << ranks << "\n    {\"slots\": " << rank.slots << ", \"events\": " << rank.events
        << ", \"instructions\": [";
    llvm::ListSeparator lines(",");
    for (const Instruction &instruction : rank.instructions)
      writeInstruction(rank, instruction, quotedPhases, out << lines << "\n      ");
    out << "\n    ]}";
  }
  out << "\n  ]\n}\n";
}

llvm::Expected<Program> readProgram(const SourcePtr &file) {
  return attempt([&] { return Reader(file).read(); });
}

} // namespace schedc
