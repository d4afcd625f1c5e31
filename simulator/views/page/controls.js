// Fills in the page, and answers the mouse and the keys. Text enters it only as text nodes.

const byId = (id) => document.getElementById(id);
const [scroller, tooltip, answer] = ["scroller", "tooltip", "answer"].map(byId);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function say(where, paragraphs) {
  where.replaceChildren(...paragraphs.map((words) => element("p", words)));
}

let isFrameDue = false;
function repaint() {
  if (isFrameDue) return;
  isFrameDue = true;
  requestAnimationFrame(() => {
    isFrameDue = false;
    paint();
  });
}

function resize() {
  byId("lanes").style.height = `${view.arrange()}px`;
  Object.assign(view, { width: scroller.clientWidth, height: scroller.clientHeight, scroll: scroller.scrollTop });
  Object.assign(canvas, { width: view.width * devicePixelRatio, height: view.height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${view.width}px`, height: `${view.height}px` });
  paint();
}

function select(thing) {
  view.selected = thing?.kind === "action" || thing?.kind === "gap" ? thing : null;
  const invitation = [
    "Click a gap to see what it waited for, or an action for its details.",
    "The wheel zooms, and dragging pans. Keys: + and \u2212 zoom, the arrows pan, 0 fits, n and p step through the gaps.",
  ];
  say(answer, thing ? describe(thing) : hasMeasurement ? [...invitation, largestSurprise()] : invitation);
  const cause = thing?.kind === "gap" && causeOf(thing);
  if (cause) {
    const button = element("button", `Go to ${nameOf(cause.lane, cause.index)}`);
    button.onclick = () => reveal(cause);
    answer.append(button);
  }
  repaint();
}

/** Selects a thing, and brings it into sight. */
function reveal(thing) {
  const { lane, start, end } = thing;
  const length = Math.min(view.to - view.from, 200 * (end - start));
  if (start < view.from || end > view.to || length < view.to - view.from) view.show((start + end) / 2, 0.5, length);
  if (lane.top < view.scroll + margin.top || lane.bottom > view.scroll + view.height)
    scroller.scrollTop = lane.top - view.height / 2;
  select(thing);
}

/** Goes through the gaps of each lane in turn, forwards or backwards. */
function stepToGap(direction) {
  const { lanes, selected } = view;
  let index = selected ? selected.index + direction : 0;
  for (let at = Math.max(0, lanes.indexOf(selected?.lane)); lanes[at]; at += direction) {
    for (; index >= 0 && index <= lanes[at].count; index += direction) {
      const gap = gapBefore(lanes[at], index);
      if (gap.end - gap.start > instant) return reveal(gap);
    }
    index = direction > 0 ? 0 : lanes[at - 1]?.count;
  }
}

function pointOf(event) {
  const box = canvas.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

function hover(event) {
  const thing = view.thingAt(...pointOf(event));
  tooltip.hidden = !thing;
  if (!thing) return;
  say(tooltip, describe(thing));
  const beside = (at, size, room) => Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size);
  tooltip.style.left = `${beside(event.clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, tooltip.offsetHeight, innerHeight)}px`;
}

function listenToPointer() {
  // A press that strays less than this is a click.
  const leastDrag = 4;
  let held = null;
  canvas.addEventListener("pointerdown", (event) => (held = event.button === 0 ? event : null));
  canvas.addEventListener("pointerleave", () => (tooltip.hidden = true));
  addEventListener("pointermove", (event) => {
    if (!held) return event.target === canvas && hover(event);
    const [right, down] = [event.clientX - held.clientX, event.clientY - held.clientY];
    if (!canvas.classList.contains("dragged") && Math.hypot(right, down) < leastDrag) return;
    canvas.classList.add("dragged");
    tooltip.hidden = true;
    held = event;
    view.pan(-right);
    scroller.scrollTop -= down;
    repaint();
  });
  const release = () => {
    held = null;
    canvas.classList.remove("dragged");
  };
  addEventListener("pointercancel", release);
  addEventListener("pointerup", (event) => {
    if (held && !canvas.classList.contains("dragged")) select(view.thingAt(...pointOf(event)));
    release();
  });
  canvas.addEventListener("wheel", (event) => {
    const [x] = pointOf(event);
    if (x < margin.left || x > margin.left + view.plotWidth) return; // There it scrolls the ranks.
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) view.pan(pixels * (event.deltaX || event.deltaY));
    else view.zoom(Math.exp((-pixels * event.deltaY) / 300), x);
    tooltip.hidden = true;
    repaint();
  }, { passive: false });
}

function listenToControls() {
  const commands = new Map([
    ["+", () => view.zoom(2)],
    ["=", () => view.zoom(2)],
    ["-", () => view.zoom(1 / 2)],
    ["0", () => view.show(0, 0, duration)],
    ["ArrowLeft", () => view.pan(-view.plotWidth / 8)],
    ["ArrowRight", () => view.pan(view.plotWidth / 8)],
    ["ArrowUp", () => (scroller.scrollTop -= view.height / 8)],
    ["ArrowDown", () => (scroller.scrollTop += view.height / 8)],
    ["n", () => stepToGap(1)],
    ["p", () => stepToGap(-1)],
    ["Escape", () => select(null)],
  ]);
  const obey = (key) => {
    commands.get(key)();
    repaint();
  };
  addEventListener("keydown", (event) => {
    if (!commands.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    obey(event.key);
  });
  for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["fit", "0"]]) byId(id).onclick = () => obey(key);
  for (const layer of Object.keys(view.shows)) {
    byId(layer).checked = view.shows[layer];
    byId(layer).onchange = () => {
      view.shows[layer] = byId(layer).checked;
      resize();
    };
  }
  scroller.addEventListener("scroll", () => {
    view.scroll = scroller.scrollTop;
    repaint();
  });
  new ResizeObserver(resize).observe(scroller);
}

function fillLegend() {
  const add = (fills, words, className = "") => {
    const swatches = fills.map((fill) => Object.assign(element("i"), { className, style: `background: ${fill}` }));
    byId("legend").append(element("li", ...swatches, words));
  };
  const passes = tracks.flatMap((track) => track.passes).filter((pass) => pass.computes);
  for (const letter of new Set(passes.map((pass) => pass.letter))) {
    const alike = passes.filter((pass) => pass.letter === letter);
    add([...new Set(alike.flatMap(({ fill }) => [fill[0], fill.at(-1)]))], `${letter} ${alike[0].meaning}`);
  }
  add([colours.idle], "idle");
  add([colours.memory], "memory");
  const kinds = tracks.flatMap((track) => track.ranks.flatMap((lane) => lane.strips.map((items) => items.kind)));
  for (const kind of new Set(["communication", ...kinds])) add([stripKinds[kind].colour], stripKinds[kind].noun, "thin");
  add([colours.ink], "critical path", "thin");
  const hasChunks = tracks.some((track) => track.chunks > 1);
  add([], `numbers are microbatches${hasChunks ? "; later chunks are darker" : ""}`);
}

function fillSummary() {
  const columns = tracks.flatMap((track) => [
    { track, heading: `${roleOf(track)} idle`, of: (lane) => timeInWords(lane.idle, 4) },
    ...(track.isMeasured ? [] : [{ track, heading: `${roleOf(track)} peak`, of: (lane) => memoryInWords(lane.peak) }]),
  ]);
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  const table = element("table", row("th", ["rank", ...columns.map((column) => column.heading)]));
  for (let rank = 0; tracks.some((track) => track.ranks[rank]); ++rank)
    table.append(row("td", [rank, ...columns.map(({ track, of }) => (track.ranks[rank] ? of(track.ranks[rank]) : ""))]));
  byId("summary").append(table);
}

document.title = byId("title").textContent = hasMeasurement
  ? `${tracks[0].title}, measured and predicted`
  : tracks.map(({ title }) => (tracks.length > 1 ? title.replace(/: [^:]*$/, "") : title)).join(" against ");
fillLegend();
fillSummary();
listenToPointer();
listenToControls();
resize();
select(null);
