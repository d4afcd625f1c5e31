// Where everything is: the span of time in sight, and the rows of the picture.

const margin = { left: 96, right: 96, top: 26 };
const headingHeight = 28;
const fullSizes = { actions: 24, critical: 3, traffic: 5, memory: 26, between: 8 };
/** With little room for a rank, only its actions and the critical path are left. */
const bareSizes = { ...fullSizes, traffic: 0, memory: 0, between: 2 };
/** The heights in use. */
const sizes = { ...fullSizes };

const view = {
  from: scene.window[0],
  to: scene.window[1],
  width: 0,
  height: 0,
  scroll: 0,
  shows: { memory: true, transfers: true, critical: true, allRanks: !scene.isFull },
  selected: null,
  headings: [],
  /** The lanes from top to bottom. `arrange` gives each its `top`, `trafficTop`, `memoryTop` and `bottom`. */
  lanes: [],

  get plotWidth() {
    return Math.max(1, Math.floor(this.width - margin.left - margin.right));
  },
  get timePerPixel() {
    return (this.to - this.from) / this.plotWidth;
  },
  xOf(time) {
    return margin.left + (time - this.from) / this.timePerPixel;
  },
  timeAt(x) {
    return this.from + (x - margin.left) * this.timePerPixel;
  },

  /** Shows `length` of time with `time` at the share `anchor` of the width, as far as the step reaches. */
  show(time, anchor, length) {
    const span = Math.min(duration, Math.max(length, duration * 1e-7));
    this.from = Math.min(duration - span, Math.max(0, time - anchor * span));
    this.to = this.from + span;
  },
  zoom(factor, x = margin.left + this.plotWidth / 2) {
    this.show(this.timeAt(x), (x - margin.left) / this.plotWidth, (this.to - this.from) / factor);
  },
  pan(pixels) {
    this.show(this.from + pixels * this.timePerPixel, 0, this.to - this.from);
  },

  /** Stacks the lanes, shrunk to the window if all ranks are to show, and returns their height. */
  arrange() {
    const fixed = margin.top + tracks.length * headingHeight;
    const shareThatFits = (wanted) => {
      Object.assign(sizes, wanted);
      return (this.height - fixed - 1) / (this.stack() - fixed);
    };
    let share = shareThatFits(fullSizes);
    if (this.shows.allRanks) {
      if (share < 0.55) share = shareThatFits(bareSizes);
      // A rank keeps one pixel at least.
      for (const part in sizes) sizes[part] *= Math.min(1, Math.max(share, 1 / fullSizes.actions));
    }
    return this.stack();
  },

  stack() {
    let y = margin.top;
    this.headings = [];
    this.lanes = [];
    const addHeading = (track) => {
      this.headings.push({ track, top: y });
      y += headingHeight;
    };
    const addLane = (lane, spaceAfter) => {
      lane.top = y;
      lane.trafficTop = y += sizes.actions + sizes.critical;
      lane.memoryTop = y += this.shows.transfers ? lane.strips.length * sizes.traffic : 0;
      lane.bottom = y += this.shows.memory && lane.memory ? sizes.memory : 0;
      y += spaceAfter;
      this.lanes.push(lane);
    };

    if (hasMeasurement) {
      const [measured, predicted] = tracks;
      tracks.forEach(addHeading);
      predicted.ranks.forEach((lane, rank) => {
        addLane(measured.ranks[rank], 0);
        addLane(lane, 2 * sizes.between);
      });
    } else {
      for (const track of tracks) {
        addHeading(track);
        track.ranks.forEach((lane) => addLane(lane, sizes.between));
      }
    }
    return y;
  },

  lanesInSight() {
    return this.lanes.filter((lane) => lane.bottom > this.scroll && lane.top < this.scroll + this.height);
  },

  /** The action, gap, transfer, memory level or sum of idle time under a point of the canvas, or null. */
  thingAt(x, canvasY) {
    const y = canvasY + this.scroll;
    const time = this.timeAt(x);
    const lane = this.lanesInSight().find((each) => each.top <= y && y < each.bottom);
    if (!lane || canvasY < margin.top) return null;
    if (x > margin.left + this.plotWidth) return { kind: "idling", lane };
    if (time < this.from || time >= Math.min(this.to, lane.track.makespan)) return null;
    if (y >= lane.memoryTop) return { kind: "memory", lane, start: time, end: time };
    if (y >= lane.trafficTop) {
      const items = lane.strips[Math.floor((y - lane.trafficTop) / sizes.traffic)];
      const [index, past] = within(items, time - this.timePerPixel, time + this.timePerPixel);
      return index < past ? { kind: "traffic", lane, items, index, start: items.start[index], end: items.end[index] } : null;
    }
    const index = firstAbove(lane.actions.end, time);
    if (index === lane.count || time < lane.actions.start[index]) return gapBefore(lane, index);
    return actionAt(lane, cellOf(lane, index).at(y < lane.top + sizes.actions / 2 ? 0 : -1));
  },
};
