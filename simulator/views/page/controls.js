// Answers the mouse and the keys.

const [scroller, tooltip, answer] = ["scroller", "tooltip", "answer"].map(byId);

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
  view.height = scroller.clientHeight;
  byId("lanes").style.height = `${view.arrange()}px`;
  Object.assign(view, { width: scroller.clientWidth, scroll: scroller.scrollTop });
  Object.assign(canvas, { width: view.width * devicePixelRatio, height: view.height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${view.width}px`, height: `${view.height}px` });
  paint();
}

function select(thing) {
  view.selected = thing?.kind === "action" || thing?.kind === "gap" ? thing : null;
  const invitation = [
    "Click a gap to see what it waited for, or an action for its details.",
    sizes.memory === 0 && "To fit all ranks, memory and transfers are left out. Untick \u201call ranks\u201d to see them.",
    "The wheel zooms, and dragging pans. Keys: + and \u2212 zoom, the arrows pan, 0 fits, n and p step through the gaps, largest first.",
  ].filter(Boolean);
  const paragraphs = thing ? describe(thing) : hasMeasurement ? [...invitation, largestSurprise()] : invitation;
  const place = placeOfGap(thing);
  if (place >= 0) paragraphs.push(`By size it is gap ${place + 1} of ${gapsBySize().length}.`);
  say(answer, paragraphs);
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

/** To the next smaller gap, or with -1 the next larger. It starts from the largest. */
function stepToGap(direction) {
  const place = placeOfGap(view.selected);
  const gap = gapsBySize()[place < 0 ? 0 : place + direction];
  if (gap) reveal(gap);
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
  for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["fit", "0"], ["next-gap", "n"]]) byId(id).onclick = () => obey(key);
  for (const layer of Object.keys(view.shows)) {
    byId(layer).checked = view.shows[layer];
    byId(layer).onchange = () => {
      view.shows[layer] = byId(layer).checked;
      resize();
      select(view.selected);
    };
  }
  scroller.addEventListener("scroll", () => {
    view.scroll = scroller.scrollTop;
    repaint();
  });
  new ResizeObserver(resize).observe(scroller);
}

document.title = byId("title").textContent = scene.title;
fillLegend();
fillSummary();
listenToPointer();
listenToControls();
resize();
select(null);
