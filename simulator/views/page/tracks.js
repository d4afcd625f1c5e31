// The data that Html.cpp writes, and questions about it. A lane is one rank of one track.

const scene = JSON.parse(document.getElementById("scene").textContent);
const { tracks, duration } = scene;
/** Then the measurement is the first track, and its prediction the second. */
const hasMeasurement = tracks.length > 1 && tracks[0].isMeasured && !tracks[1].isMeasured;
// Times were rounded to twelve digits.
const instant = duration * 1e-10;

const highest = (numbers) => numbers.reduce((most, each) => Math.max(most, each), 0);

for (const track of tracks) {
  track.passOf = Object.fromEntries(track.passes.map((pass) => [pass.letter, pass]));
  track.ranks.forEach((lane, rank) => {
    const { actions } = lane;
    actions.fill = actions.chunk.map((chunk, index) => track.passOf[actions.letter[index]].fill[chunk]);
    Object.assign(lane, { track, rank, count: actions.start.length });
  });
}
const allLanes = tracks.flatMap((track) => track.ranks);
const mostIdle = highest(allLanes.map((lane) => lane.idle)) || 1;
const highestPeak = highest(allLanes.map((lane) => lane.memory?.peak ?? 0)) || 1;
// A limit far above every peak would flatten the curves. The heading gives it all the same.
const memoryScale = highest([highestPeak, ...tracks.map((track) => track.memoryLimit).filter((limit) => limit < 4 * highestPeak)]);

/** Forgives rounding, as the proof does. */
const passesLimit = (lane, amount) => amount > lane.track.memoryLimit * (1 + 1e-11);

/** The first index whose value passes `limit`, in rising `values`. */
function firstAbove(values, limit) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The indices, from the first to one past the last, of the `items` that reach into a span. */
function within(items, from, to) {
  return [firstAbove(items.end, from), firstAbove(items.start, to)];
}

function nameOf(lane, index) {
  const { stage, letter, microbatch } = lane.actions;
  return `${stage[index]}${letter[index]}${microbatch[index]}`;
}

/** The indices of the cell that holds an action: one, or two that overlap. */
function cellOf(lane, index) {
  const { joinsNext } = lane.actions;
  if (joinsNext[index]) return [index, index + 1];
  return joinsNext[index - 1] ? [index - 1, index] : [index];
}

/** The action whose message or copy is the last to come to this one, or null. */
function sourceOf(lane, index) {
  const { sourceRank, sourceIndex } = lane.actions;
  if (sourceRank[index] < 0) return null;
  return { lane: lane.track.ranks[sourceRank[index]], index: sourceIndex[index] };
}

/** The idle time before action `index`, or before the end of the step if there is no such action. */
function gapBefore(lane, index) {
  const { start, end } = lane.actions;
  return {
    kind: "gap",
    lane,
    index,
    start: index === 0 ? 0 : end[index - 1],
    end: index === lane.count ? lane.track.makespan : start[index],
  };
}

let sortedGaps = null;

/** The longest first. Beside a measurement, those of its prediction are left out. */
function gapsBySize() {
  if (sortedGaps) return sortedGaps;
  // Gaps that differ only by rounding stay in the order of their ranks and times.
  const size = (gap) => Math.round((gap.end - gap.start) / (100 * instant));
  sortedGaps = [];
  for (const lane of hasMeasurement ? tracks[0].ranks : allLanes)
    for (let index = 0; index <= lane.count; ++index)
      if (size(gapBefore(lane, index)) > 0) sortedGaps.push(gapBefore(lane, index));
  return sortedGaps.sort((a, b) => size(b) - size(a));
}

/** Where a thing is in `gapsBySize`, or -1. */
function placeOfGap(thing) {
  return thing?.kind === "gap" ? gapsBySize().findIndex((gap) => gap.lane === thing.lane && gap.index === thing.index) : -1;
}

/** The causes for which `lanes` idle, the largest first, each with its mean `time`. */
function causesOf(lanes) {
  const meanOf = (index) => lanes.reduce((sum, lane) => sum + lane.idleByCause[index], 0) / lanes.length;
  const all = scene.causes.map((cause, index) => ({ ...cause, index, time: meanOf(index) }));
  return all.filter((cause) => cause.time > 0).sort((a, b) => b.time - a.time);
}

function actionAt(lane, index) {
  return { kind: "action", lane, index, start: lane.actions.start[index], end: lane.actions.end[index] };
}

/** What a gap waited for: the input that came last, or the action that ends the step. */
function causeOf({ lane, index, start }) {
  if (index === lane.count) {
    const last = lane.track.ranks.find((each) => each.actions.end.at(-1) >= lane.track.makespan - instant);
    return last ? actionAt(last, last.count - 1) : null;
  }
  const { receivedAt } = lane.actions;
  const takers = cellOf(lane, index).filter((each) => sourceOf(lane, each));
  const [taker] = takers.sort((a, b) => receivedAt[b] - receivedAt[a]);
  if (taker === undefined) return null;
  const source = sourceOf(lane, taker);
  const cause = { ...actionAt(source.lane, source.index), taker };
  // A rank can idle with its inputs at hand: a real one at any time, a simulated one for a collective.
  const mayIdleAnyway = lane.track.isMeasured || lane.strips.some((strip) => strip.kind === "collective");
  return mayIdleAnyway && Math.max(receivedAt[taker], cause.end) <= start ? null : cause;
}

/** The same action in the other track, when one is measured and the other predicted. */
function twinOf(lane, index) {
  if (!hasMeasurement) return null;
  return actionAt(tracks.find((track) => track !== lane.track).ranks[lane.rank], index);
}

function memoryAt(lane, time) {
  const index = firstAbove(lane.actions.start, time) - 1;
  if (index < 0) return lane.memory.floor;
  return (time < lane.actions.end[index] ? lane.memory.during : lane.memory.after)[index];
}
