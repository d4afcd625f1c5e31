// The legend, and the table of idle time and memory. Text enters the page only as text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const swatch = (fill, className = "") => Object.assign(element("i"), { className, style: `background: ${fill}` });

function fillLegend() {
  const add = (fills, words, className = "") => {
    const swatches = fills.map((fill) => swatch(fill, className));
    byId("legend").append(element("li", ...swatches, words));
  };
  const passes = tracks.flatMap((track) => track.passes).filter((pass) => pass.computes);
  for (const letter of new Set(passes.map((pass) => pass.letter))) {
    const alike = passes.filter((pass) => pass.letter === letter);
    add([...new Set(alike.flatMap(({ fill }) => [fill[0], fill.at(-1)]))], `${letter} ${alike[0].meaning}`);
  }
  add([colours.idle], "idle");
  add([colours.memory], "memory");
  if (tracks.some((track) => track.memoryLimit <= memoryScale)) add([colours.limit], "memory limit", "thin");
  const kinds = tracks.flatMap((track) => track.ranks.flatMap((lane) => lane.strips.map((items) => items.kind)));
  for (const kind of new Set(["communication", ...kinds])) add([stripKinds[kind].colour], stripKinds[kind].noun, "thin");
  add([colours.ink], "critical path", "thin");
  const hasChunks = tracks.some((track) => track.chunks > 1);
  add([], `numbers are microbatches${hasChunks ? "; later chunks are darker" : ""}`);
}

/** A row for the mean of each track, and then one for each of its ranks. */
function fillSummary() {
  const causes = causesOf(allLanes);
  const hasMemory = allLanes.some((lane) => lane.memory);
  const headings = [
    ...["rank", "idle"].map((words) => element("th", words)),
    ...causes.map(({ name, meaning, colour }) => Object.assign(element("th", swatch(colour), name), { title: meaning })),
    ...(hasMemory ? [element("th", "peak memory")] : []),
  ];
  const table = element("table", element("tr", ...headings));
  const addRow = (name, lanes, className) => {
    const mean = (of) => timeInWords(lanes.reduce((sum, lane) => sum + of(lane), 0) / lanes.length, 4);
    const cells = [
      `${lanes[0].track.role} ${name}`.trim(),
      mean((lane) => lane.idle),
      ...causes.map(({ index }) => mean((lane) => lane.idleByCause[index])),
      ...(lanes.length === 1 && lanes[0].memory ? [memoryInWords(lanes[0].memory.peak)] : []),
    ];
    table.append(Object.assign(element("tr", ...cells.map((cell) => element("td", cell))), { className }));
  };
  for (const track of tracks) addRow("mean", track.ranks, "mean");
  for (const lane of allLanes) addRow(lane.rank, [lane], "");
  byId("summary").append(table);
}
