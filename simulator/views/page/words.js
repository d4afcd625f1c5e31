// What the page says about an action, a gap or a transfer: plain text, a paragraph an entry.

const rounded = (value, digits = 5) => String(Number(value.toPrecision(digits)));

const amountInWords = (amount, unit, digits) => `${rounded(amount / unit.inCosts, digits)} ${unit.name}`.trimEnd();
const timeInWords = (time, digits = 5) => amountInWords(time, scene.timeUnit, digits);
const memoryInWords = (amount) => amountInWords(amount, scene.memoryUnit, 4);
const shareInWords = (time, track) => `${((100 * time) / (track.makespan || 1)).toFixed(1)}%`;

function spanInWords({ start, end }) {
  return `${timeInWords(end - start)}, from ${timeInWords(start, 7)} to ${timeInWords(end, 7)}`;
}

function describeAction(action) {
  const { lane, index } = action;
  const { stage, letter, microbatch, phase, isCritical } = lane.actions;
  const partner = cellOf(lane, index).find((each) => each !== index);
  const source = sourceOf(lane, index);
  const twin = twinOf(lane, index);
  return [
    `${nameOf(lane, index)}: ${lane.track.passOf[letter[index]].meaning} of stage ${stage[index]}, microbatch ${microbatch[index]}`,
    `Rank ${lane.rank} runs it for ${spanInWords(action)}.`,
    twin && `As ${twin.lane.track.role}: ${spanInWords(twin)}.`,
    [
      phase[index] > 0 && `Phase: ${lane.track.phases[phase[index]]}.`,
      partner !== undefined && `It overlaps ${nameOf(lane, partner)}.`,
      source && (source.lane === lane
        ? `It needs the copy of ${nameOf(lane, source.index)}.`
        : `It takes the output of ${nameOf(source.lane, source.index)} on rank ${source.lane.rank}.`),
      isCritical[index] && "It is on the critical path.",
    ].filter(Boolean).join(" "),
    lane.memory && `Memory: ${memoryInWords(lane.memory.during[index])} while it runs, ${memoryInWords(lane.memory.after[index])} after.`,
  ];
}

function explainGap(gap) {
  const { lane, index } = gap;
  const heading = `Rank ${lane.rank} idles for ${spanInWords(gap)}`;
  const cause = causeOf(gap);
  if (!cause && index === lane.count) return [heading, "It has no work left. The step ends with a reduce."];
  if (!cause)
    return [heading, `${nameOf(lane, index)} had its inputs already: the time went to the host, or to a collective.`];
  const culprit = `${nameOf(cause.lane, cause.index)} on rank ${cause.lane.rank}`;
  if (index === lane.count) return [heading, `It has no work left. The step ends with ${culprit}.`];
  if (cause.lane === lane) return [heading, `${nameOf(lane, cause.taker)} waited for the copy of ${nameOf(lane, cause.index)}.`];
  const passage = gap.end - cause.end;
  return [
    heading,
    `${nameOf(lane, cause.taker)} waited for ${culprit}, which ended at ${timeInWords(cause.end, 7)}.`,
    passage > instant && `Its tensor then took ${timeInWords(passage)} to arrive.`,
    whyNotSooner(cause),
  ];
}

function whyNotSooner({ lane, index }) {
  const [first] = cellOf(lane, index);
  const gap = gapBefore(lane, first);
  const earlier = gap.end - gap.start > instant && causeOf(gap);
  if (earlier)
    return `${nameOf(lane, index)} had itself waited for ${nameOf(earlier.lane, earlier.index)} on rank ${earlier.lane.rank}.`;
  return first > 0 && `Before that, rank ${lane.rank} was busy with ${nameOf(lane, first - 1)}.`;
}

function describe(thing) {
  const { kind, lane, index } = thing;
  const paragraphs = {
    action: () => describeAction(thing),
    gap: () => explainGap(thing),
    traffic: () => [thing.items.name[index], `Rank ${lane.rank} ${stripKinds[thing.items.kind].activity} for ${spanInWords(thing)}.`],
    memory: () => [
      `Rank ${lane.rank} holds ${memoryInWords(memoryAt(lane, thing.start))} at ${timeInWords(thing.start)}`,
      `Its peak is ${memoryInWords(lane.memory.peak)}, of which ${memoryInWords(lane.memory.floor)} is held throughout.`,
      lane.track.memoryLimit !== undefined &&
        `That is ${passesLimit(lane, lane.memory.peak) ? "over" : "within"} the limit of ${memoryInWords(lane.track.memoryLimit)}.`,
    ],
    idling: () => [
      `Rank ${lane.rank} idles for ${timeInWords(lane.idle, 4)} in all`,
      ...causesOf([lane]).map(({ name, time, meaning }) => `${timeInWords(time, 4)} ${name}: ${meaning}.`),
    ],
  }[kind]();
  return paragraphs.filter(Boolean);
}

/** The stage and pass whose measured time, summed over the microbatches, is furthest from the prediction. */
function largestSurprise() {
  const excess = new Map();
  for (const lane of tracks.find((track) => track.isMeasured).ranks) {
    const { start, end, stage, letter } = lane.actions;
    for (let index = 0; index < lane.count; ++index) {
      const twin = twinOf(lane, index);
      const key = `the ${lane.track.passOf[letter[index]].meaning} of stage ${stage[index]}`;
      excess.set(key, (excess.get(key) ?? 0) + end[index] - start[index] - (twin.end - twin.start));
    }
  }
  const [what, time] = [...excess].reduce((a, b) => (Math.abs(b[1]) > Math.abs(a[1]) ? b : a));
  if (Math.abs(time) < duration * 1e-6) return "Actions take their predicted times on average, so any difference lies in the gaps.";
  return `Furthest from its prediction is ${what}: ${timeInWords(Math.abs(time), 3)} ${time > 0 ? "more" : "less"} in all.`;
}
