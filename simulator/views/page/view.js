// Where everything is: the span of time in sight, and the rows of the picture.

const margin = { left: 96, right: 84, top: 26 };
const sizes = { heading: 28, actions: 24, critical: 3, traffic: 5, memory: 20, between: 8 };

const view = {
  from: 0,
  to: duration,
  width: 0,
  height: 0,
  scroll: 0,
  shows: { memory: true, transfers: true, critical: true },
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

  /** Stacks the lanes, and returns their height. */
  arrange() {
    let y = margin.top;
    this.headings = [];
    this.lanes = [];
    const addHeading = (track) => {
      this.headings.push({ track, top: y });
      y += sizes.heading;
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
      const [predicted, measured] = tracks;
      [measured, predicted].forEach(addHeading);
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

  /** The action, gap, transfer or memory level under a point of the canvas, or null. */
  thingAt(x, canvasY) {
    const y = canvasY + this.scroll;
    const time = this.timeAt(x);
    const lane = this.lanesInSight().find((each) => each.top <= y && y < each.bottom);
    if (!lane || canvasY < margin.top || time < this.from || time >= Math.min(this.to, lane.track.makespan)) return null;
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
