#include "tuner/search/NeedlessEvictions.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace schedc::search {
namespace {

/// A stretch of a row in which an activation is not on the device.
struct Absence {
  Task task;
  int from;
  int until;
  Units saved;
};

std::vector<Absence> absencesIn(llvm::ArrayRef<Node> row) {
  std::vector<Absence> absences;
  llvm::DenseMap<Task, int> latest;
  for (int index = 0; index < std::ssize(row); ++index) {
    const Node &node = row[index];
    const int before = std::exchange(latest[node.task()], index);
    const Verb &verb = node.action.verb();
    if (isRecipeMiddle(node.action.pass) && verb.reads != verb.makes &&
        verb.makes == Value::Activation)
      absences.push_back({node.task(), before, index, node.memory});
  }
  return absences;
}

} // namespace

bool undoNeedlessEvictions(const SearchSpace &space, Draft &draft, Random &random) {
  bool hasChanged = false;
  for (auto &&[actions, row, room] : llvm::zip(draft, space.graph.nodesOf(draft), space.room)) {
    std::vector<Absence> absences = absencesIn(row);
    llvm::shuffle(absences.begin(), absences.end(), [&] { return random.bits(); });
    std::vector<Units> freeAfter;
    freeAfter.reserve(row.size());
    for (const Node &node : row)
      freeAfter.push_back((freeAfter.empty() ? room : freeAfter.back()) - node.memory);
    llvm::DenseSet<Task> kept;
    for (const Absence &absence : absences) {
      const auto stretch =
          llvm::MutableArrayRef(freeAfter).slice(absence.from, absence.until - absence.from);
      if (llvm::any_of(stretch, [&](Units free) { return free < absence.saved; }))
        continue;
      for (Units &free : stretch)
        free -= absence.saved;
      kept.insert(absence.task);
    }
    hasChanged = hasChanged || !kept.empty();
    std::erase_if(actions, [&](Action action) {
      return isRecipeMiddle(action.pass) && kept.contains(space.graph.taskOf(action));
    });
  }
  return hasChanged;
}

llvm::Expected<Solution> withoutNeedlessEvictions(Solution solution, const ActionGraph &graph) {
  const TuningProblem &problem = graph.problem;
  if (!problem.mayOffload && !problem.mayRecompute)
    return solution;
  SearchSpace space(graph);
  space.reserve(buffersOf(solution, problem.costs));
  Draft draft = draftOf(*solution.source.schedule());
  if (Random random(0); !undoNeedlessEvictions(space, draft, random))
    return solution;
  llvm::Expected<Solution> simpler = judge(scheduleOf(draft, problem.shape), problem);
  if (simpler && !(simpler->fits && meets(simpler->value, solution.value)))
    return solution;
  return simpler;
}

} // namespace schedc::search
