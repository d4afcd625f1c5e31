// Acts on a page as a user would, through events, and reports what the page then shows.

const problems = [];
addEventListener("error", (event) => problems.push(event.message));

const shown = (id) => [...document.getElementById(id).children].map((each) => each.textContent).join("\n");

/** Where `time` is on a lane, counted from the top, and `depth` pixels below the lane's top. */
function at(laneNumber, time, depth = 5) {
  const box = canvas.getBoundingClientRect();
  const y = view.lanes[laneNumber].top + depth - view.scroll;
  return { clientX: box.left + view.xOf(time), clientY: box.top + y, bubbles: true, cancelable: true };
}

const point = (type, place) => canvas.dispatchEvent(new PointerEvent(type, place));
const press = (key) => dispatchEvent(new KeyboardEvent("keydown", { key }));
const span = () => `${view.from.toFixed(0)} to ${view.to.toFixed(0)}`;

function click(place) {
  point("pointerdown", place);
  point("pointerup", place);
  return shown("answer");
}

function hoverOver(place) {
  point("pointermove", place);
  return shown("tooltip");
}

function drag(from, to) {
  point("pointerdown", from);
  point("pointermove", to);
  point("pointerup", to);
}

function colourAt({ clientX, clientY }) {
  paint();
  const box = canvas.getBoundingClientRect();
  const channels = pen.getImageData(clientX - box.left, clientY - box.top, 1, 1).data.slice(0, 3);
  return `#${[...channels].map((each) => each.toString(16).padStart(2, "0")).join("")}`;
}

function shapesInOneFrame() {
  let count = 0;
  const names = ["fillRect", "fillText", "drawImage", "fill", "stroke"];
  for (const name of names)
    pen[name] = (...values) => (++count, CanvasRenderingContext2D.prototype[name].apply(pen, values));
  paint();
  names.forEach((name) => delete pen[name]);
  return count;
}

function report(results) {
  document.body.dataset.report = encodeURIComponent([...problems.map((each) => `ERROR ${each}`), ...results].join("\n"));
}
