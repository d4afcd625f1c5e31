#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Path.h"

#include <cmath>
#include <utility>

namespace schedc {

std::string Colour::hex() const { return text("#{0:x-2}{1:x-2}{2:x-2}", red, green, blue); }

Colour Colour::ink() const {
  const bool isLight = 0.299 * red + 0.587 * green + 0.114 * blue > 135;
  return isLight ? Colour{0, 0, 0} : Colour{255, 255, 255};
}

Palette::Palette(const Shape &shape) : shape(shape) {
  // A chunk that takes later microbatches counts as later, so each direction has one shade.
  std::vector<std::vector<std::pair<int, int>>> chunks(shape.ranks);
  for (int stage = 0; stage < shape.stages(); ++stage)
    for (const Copy &copy : shape.copiesOf(stage))
      chunks[copy.rank].emplace_back(copy.begin, stage);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    llvm::sort(chunks[rank]);
    for (int chunk = 0; chunk < std::ssize(chunks[rank]); ++chunk)
      chunkOfCopy[{rank, chunks[rank][chunk].second}] = chunk;
    mostChunks = std::max(mostChunks, static_cast<int>(chunks[rank].size()));
  }
}

Colour Palette::of(Pass pass, int chunk) const {
  // Light and dark ends for each Pass, around Okabe and Ito's blue, green, orange, purple and
  // yellow. What only moves memory is red on its way out, grey, and indigo on its way back.
  static constexpr std::array<std::array<Colour, 2>, verbs.size()> ends = {{
      {{{143, 202, 240}, {0, 100, 165}}},
      {{{140, 215, 185}, {0, 120, 88}}},
      {{{248, 200, 110}, {186, 90, 0}}},
      {{{228, 190, 214}, {146, 72, 118}}},
      {{{244, 236, 130}, {150, 138, 10}}},
      {{{236, 130, 110}, {160, 40, 20}}},
      {{{120, 120, 120}, {40, 40, 40}}},
      {{{150, 140, 225}, {60, 40, 150}}},
  }};
  const auto [light, dark] = ends[static_cast<size_t>(pass)];
  const double depth = mostChunks == 1 ? 0 : static_cast<double>(chunk) / (mostChunks - 1);
  const auto mix = [&](int from, int to) {
    return static_cast<int>(std::lround(std::lerp(from, to, depth)));
  };
  return {mix(light.red, dark.red), mix(light.green, dark.green), mix(light.blue, dark.blue)};
}

std::vector<Pass> passesIn(const Program &program) {
  std::vector<Pass> passes;
  for (const RankProgram &rank : program.ranks)
    for (const Instruction &instruction : rank.instructions)
      if (instruction.op == Op::Compute && !llvm::is_contained(passes, instruction.action().pass))
        passes.push_back(instruction.action().pass);
  llvm::sort(passes);
  return passes;
}

std::string titleOf(const Shape &shape, const Provenance &provenance) {
  if (!provenance.file)
    return shape.str();
  return printable(llvm::sys::path::filename(provenance.file->name)) + ": " + shape.str();
}

std::vector<std::string> wrapped(llvm::StringRef words, int columns) {
  std::vector<std::string> lines;
  while (!words.empty()) {
    size_t end = 0;
    for (size_t used = 0; end < words.size();) {
      const llvm::StringRef character = words.substr(end, llvm::getNumBytesForUTF8(words[end]));
      used += columnsOf(character);
      if (end > 0 && std::cmp_greater(used, columns))
        break;
      end += character.size();
    }
    if (const size_t space = words.rfind(' ', end + 1); end < words.size() && space <= end)
      end = space;
    lines.push_back(words.take_front(end).str());
    words = words.drop_front(end).ltrim(' ');
  }
  return lines;
}

double tickStep(double least) {
  const double power = std::pow(10.0, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5})
    if (factor * power >= least)
      return factor * power;
  return 10 * power;
}

std::vector<PhaseRun> phaseRuns(const Timeline &timeline, int rank) {
  std::vector<PhaseRun> runs;
  uint16_t current = 0;
  for (const auto &[instruction, time] :
       llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
    if (!isCell(instruction))
      continue;
    if (std::exchange(current, instruction.step.phase) != instruction.step.phase && current != 0)
      runs.push_back({timeline.program.provenance.phases[current], time});
    else if (current != 0)
      runs.back().time.end = time.end;
  }
  return runs;
}

} // namespace schedc
