// Draws the view. However many actions are in sight, the number of shapes is bound by the pixels.

const canvas = document.getElementById("canvas");
const pen = canvas.getContext("2d");
const colours = { idle: "#eeeeee", quiet: "#5f5f5f", ink: "#1c1c1c", memory: "#c3c9d4", transfer: "#7a7a7a", arrow: "#1c1c1c70", limit: "#d7191c" };
/** What runs beside the compute, each in a strip of its own. */
const stripKinds = {
  communication: { colour: colours.transfer, noun: "transfer", activity: "communicates" },
  copy: { colour: "#a02814", noun: "copy to or from the host", activity: "copies it" },
  collective: { colour: "#3c2896", noun: "collective", activity: "works with its replicas" },
};
// In pixels for each action. With less, actions are blended together, and have no arrows.
const leastBoxWidth = 4;
const leastWidthForArrows = 12;
const textHeight = 11;

function write(words, x, y, { align = "left", colour = colours.ink, font = "11px" } = {}) {
  pen.font = `${font} system-ui, sans-serif`;
  pen.textAlign = align;
  pen.fillStyle = colour;
  pen.fillText(words, x, y);
}

/** The left edge and the width of a span, cut near the plot's edges so that no number grows huge. */
function extentOf(start, end) {
  const left = Math.max(view.xOf(start), margin.left - 2);
  return [left, Math.max(0, Math.min(view.xOf(end), margin.left + view.plotWidth + 2) - left)];
}

function fillSpan(start, end, top, height, colour) {
  const [left, width] = extentOf(start, end);
  pen.fillStyle = colour;
  pen.fillRect(left, top, width, height);
}

function topAndHeightOf(lane, index) {
  const cell = cellOf(lane, index);
  const height = sizes.actions / cell.length;
  return [lane.top + cell.indexOf(index) * height, height];
}

function paintBoxes(lane, first, past) {
  const { start, end, chunk, letter, microbatch, fill } = lane.actions;
  for (let index = first; index < past; ++index) {
    const [left, width] = extentOf(start[index], end[index]);
    const [top, height] = topAndHeightOf(lane, index);
    const pass = lane.track.passOf[letter[index]];
    pen.fillStyle = fill[index];
    pen.fillRect(left, top, width, height);
    if (width >= leastBoxWidth) {
      pen.fillStyle = "#fff";
      pen.fillRect(left + width - 1, top, 1, height);
    }
    // The letter stays longest, so that no reader depends on the colour.
    const labels = [letter[index] + microbatch[index], letter[index]];
    const label = labels.find((each) => 6.5 * each.length + 3 < width);
    if (label && height >= textHeight - 2)
      write(label, left + width / 2, top + height / 2 + 1, { align: "center", colour: pass.ink[chunk[index]], font: "10px" });
  }
}

const channelsByColour = new Map();
function channelsOf(colour) {
  if (!channelsByColour.has(colour))
    channelsByColour.set(colour, [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16)));
  return channelsByColour.get(colour);
}

const strip = document.createElement("canvas").getContext("2d");

/** Each pixel gets the mean colour of the items in it, as opaque as they are long. `colourOf` may decline one. */
function paintBlended(items, top, height, colourOf) {
  const { from, plotWidth, timePerPixel } = view;
  const sums = new Float32Array(4 * plotWidth);
  const [first, past] = within(items, from, view.to);
  for (let index = first; index < past; ++index) {
    const colour = colourOf(index);
    if (!colour) continue;
    const channels = channelsOf(colour);
    const left = Math.max(0, (items.start[index] - from) / timePerPixel);
    const right = Math.min(plotWidth, (items.end[index] - from) / timePerPixel);
    for (let x = Math.floor(left); x < right; ++x) {
      const share = Math.min(right, x + 1) - Math.max(left, x);
      for (let channel = 0; channel < 3; ++channel) sums[4 * x + channel] += share * channels[channel];
      sums[4 * x + 3] += share;
    }
  }
  const image = new ImageData(plotWidth, 1);
  for (let at = 0; at < sums.length; at += 4) {
    for (let channel = 0; channel < 3; ++channel) image.data[at + channel] = sums[at + channel] / sums[at + 3];
    image.data[at + 3] = 255 * sums[at + 3];
  }
  if (strip.canvas.width !== plotWidth) Object.assign(strip.canvas, { width: plotWidth, height: 1 });
  strip.putImageData(image, 0, 0);
  pen.drawImage(strip.canvas, margin.left, top, plotWidth, height);
}

/** Each pixel shows the most that is held within it, so no peak is lost. */
function paintMemory(lane) {
  const { from, timePerPixel } = view;
  const { start } = lane.actions;
  const { during, after } = lane.memory;
  const pixels = Math.min(view.plotWidth, (lane.track.makespan - from) / timePerPixel);
  const yOf = (level) => lane.bottom - (level / memoryScale) * (sizes.memory - 2);
  let next = firstAbove(start, from);
  let [x, drawn] = [0, 0];
  const stepTo = (level) => {
    pen.lineTo(margin.left + x, yOf(drawn));
    pen.lineTo(margin.left + x, yOf(level));
    drawn = level;
  };
  pen.beginPath();
  for (; x < pixels; ++x) {
    let level = memoryAt(lane, from + x * timePerPixel);
    for (; next < lane.count && start[next] < from + (x + 1) * timePerPixel; ++next)
      level = Math.max(level, during[next], after[next - 1] ?? 0);
    if (level !== drawn) stepTo(level);
  }
  stepTo(0);
  pen.fillStyle = colours.memory;
  pen.fill();
  if (lane.track.memoryLimit <= memoryScale) paintLimit(lane, yOf(lane.track.memoryLimit));
}

/** A dashed line, above which the pen's current path, the curve of memory, turns red. */
function paintLimit(lane, y) {
  pen.fillStyle = colours.limit;
  pen.save();
  pen.clip();
  pen.fillRect(margin.left, lane.memoryTop, view.plotWidth, y - lane.memoryTop);
  pen.restore();
  pen.strokeStyle = colours.limit;
  pen.lineWidth = 1;
  pen.setLineDash([3, 4]);
  pen.beginPath();
  pen.moveTo(margin.left, y);
  pen.lineTo(margin.left + view.plotWidth, y);
  pen.stroke();
  pen.setLineDash([]);
}

function pixelsPerAction(lane) {
  const [first, past] = within(lane.actions, view.from, view.to);
  return view.plotWidth / Math.max(1, past - first);
}

function paintLane(lane) {
  const { actions, track } = lane;
  fillSpan(0, track.makespan, lane.top, sizes.actions, colours.idle);
  if (pixelsPerAction(lane) >= leastBoxWidth) paintBoxes(lane, ...within(actions, view.from, view.to));
  else paintBlended(actions, lane.top, sizes.actions, (index) => actions.fill[index]);
  if (view.shows.critical)
    paintBlended(actions, lane.top + sizes.actions, sizes.critical, (index) => actions.isCritical[index] && colours.ink);
  if (lane.memoryTop > lane.trafficTop)
    lane.strips.forEach((items, row) =>
      paintBlended(items, lane.trafficTop + row * sizes.traffic + 1, 0.6 * sizes.traffic, () => stripKinds[items.kind].colour));
  if (lane.bottom > lane.memoryTop) paintMemory(lane);
}

/** From the end of the action that makes a tensor to the start of the one that takes it. */
function paintArrow(source, taker, colour, width) {
  const goesDown = source.lane.top < taker.lane.top;
  const x = view.xOf(taker.start);
  const y = taker.lane.top + (goesDown ? 0 : sizes.actions);
  pen.strokeStyle = pen.fillStyle = colour;
  pen.lineWidth = width;
  pen.beginPath();
  pen.moveTo(view.xOf(source.end), source.lane.top + (goesDown ? sizes.actions : 0));
  pen.lineTo(x, y);
  pen.stroke();
  pen.beginPath();
  pen.arc(x, y, 1 + width, 0, 2 * Math.PI);
  pen.fill();
}

function paintArrowsInto(lane) {
  const [first, past] = within(lane.actions, view.from, view.to);
  for (let index = first; index < past; ++index) {
    const source = sourceOf(lane, index);
    if (source && source.lane !== lane) paintArrow(actionAt(source.lane, source.index), actionAt(lane, index), colours.arrow, 0.75);
  }
}

function outline({ kind, lane, index, start, end }, dashes) {
  const [left, width] = extentOf(start, end);
  const [top, height] = kind === "action" ? topAndHeightOf(lane, index) : [lane.top, sizes.actions];
  pen.strokeStyle = colours.ink;
  pen.lineWidth = 2;
  pen.setLineDash(dashes);
  pen.strokeRect(left, top, width, height);
  pen.setLineDash([]);
}

function paintSelection(thing) {
  const { kind, lane, index } = thing;
  outline(thing, []);
  const related = kind === "gap" ? causeOf(thing) : twinOf(lane, index);
  if (related) outline(related, [4, 3]);
  if (related?.taker !== undefined) paintArrow(related, actionAt(lane, related.taker), colours.ink, 2);
}

/** One bar for a rank's idle time, on one scale for all ranks, with a colour for each cause. */
function paintCauses(lane, top, height) {
  let left = margin.left + view.plotWidth + 8;
  scene.causes.forEach(({ colour }, index) => {
    const width = ((margin.right - 16) * lane.idleByCause[index]) / mostIdle;
    pen.fillStyle = colour;
    if (width > 0) pen.fillRect(left, top, width, height);
    left += width;
  });
}

function paintMargins(lanes) {
  const right = margin.left + view.plotWidth + 8;
  let namedUpTo = -Infinity;
  for (const lane of lanes) {
    const middle = lane.top + sizes.actions / 2;
    const height = lane.bottom - lane.top;
    const isPrediction = hasMeasurement && !lane.track.isMeasured;
    // Where the ranks are too thin to name them all, some go without.
    if (middle >= namedUpTo + textHeight && (!isPrediction || height >= textHeight)) {
      namedUpTo = middle;
      const colour = isPrediction ? colours.quiet : colours.ink;
      write(isPrediction ? "predicted" : `rank ${lane.rank}`, margin.left - 8, middle, { align: "right", colour });
    }
    if (height >= 2 * textHeight) {
      write(`${shareInWords(lane.idle, lane.track)} idle`, right, lane.top + 6, { colour: colours.quiet });
      paintCauses(lane, lane.top + 13, 9);
    } else {
      paintCauses(lane, lane.top, sizes.actions);
    }
    if (lane.bottom > lane.memoryTop) {
      const colour = passesLimit(lane, lane.memory.peak) ? colours.limit : colours.quiet;
      write(`peak ${memoryInWords(lane.memory.peak)}`, margin.left - 8, lane.bottom - sizes.memory / 2, { align: "right", colour, font: "10px" });
    }
  }
  for (const { track, top } of view.headings) write(track.heading, margin.left, top + headingHeight / 2 + 1, { font: "600 12px" });
  write("idle by cause", right, view.lanes[0].top - headingHeight / 2 + 1, { colour: colours.quiet });
}

function paintAxis() {
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, view.width, margin.top);
  const { inCosts } = scene.timeUnit;
  const least = (90 * view.timePerPixel) / inCosts;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = inCosts * power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  fillSpan(view.from, view.to, margin.top - 1, 1, colours.quiet);
  for (let tick = Math.ceil(view.from / step); tick * step <= view.to + instant; ++tick) {
    write(timeInWords(tick * step, 10), view.xOf(tick * step), 12, { align: "center", colour: colours.quiet });
    pen.fillRect(view.xOf(tick * step) - 0.5, margin.top - 6, 1, 5);
  }
}

function paint() {
  const lanes = view.lanesInSight();
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, view.width, view.height);
  pen.imageSmoothingEnabled = false;
  pen.textBaseline = "middle";

  pen.save();
  pen.translate(0, -view.scroll);
  paintMargins(lanes);
  pen.beginPath();
  pen.rect(margin.left - 1, view.scroll, view.plotWidth + 2, view.height);
  pen.clip();
  lanes.forEach(paintLane);
  // Between paired lanes, a prediction's arrows would cross the measurement's.
  const linked = lanes.filter((lane) => !hasMeasurement || lane.track.isMeasured);
  if (view.shows.transfers && sizes.traffic > 0 && linked.every((lane) => pixelsPerAction(lane) >= leastWidthForArrows))
    linked.forEach(paintArrowsInto);
  if (view.selected) paintSelection(view.selected);
  pen.restore();
  paintAxis();
}
