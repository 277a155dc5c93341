// Pictures. Every name goes in as textContent, so none can become markup.

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function drawPicture(svg, { tiles, robot, heading, labels }, style, trail = []) {
  const add = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
    return svg.appendChild(made);
  };
  const shape = (points, [x, y], fill, stroke, turns = 0) => {
    const transform = `translate(${x} ${y}) rotate(${90 * turns})`;
    add("polygon", { points: points.join(" "), transform, fill, stroke, "stroke-width": 0.03 });
  };
  svg.replaceChildren();
  svg.setAttribute("viewBox", `-0.5 -0.5 ${tiles[0].length} ${tiles.length + (labels.length ? 0.6 : 0)}`);
  tiles.forEach((row, y) =>
    [...row].forEach((tile, x) => {
      const fill = style.tiles[tile] ?? style.floor;
      const cell = y * row.length + x;
      add("rect", { x: x - 0.48, y: y - 0.48, width: 0.96, height: 0.96, fill, "data-cell": cell });
      if ("Gg".includes(tile)) shape(style.star, [x, y], tile === "G" ? style.goal : fill, style.goal);
    }),
  );
  const pen = { stroke: style.robot, "stroke-width": 0.1, "stroke-linejoin": "round", opacity: 0.4 };
  add("polyline", { points: trail.join(" "), fill: "none", ...pen });
  if (robot) shape(heading === null ? style.disc : style.arrowhead, robot, style.robot, "white", heading ?? 0);
  for (const [x, y, text] of labels) {
    const below = robot && tiles[y][x] !== " " ? 0.68 : 0;
    text.split("\n").forEach((line, n) => (add("text", { x, y: y + below + 0.28 * n }).textContent = line));
  }
  svg.querySelectorAll(":not(rect)").forEach((above) => above.setAttribute("pointer-events", "none"));
}

function drawValues(rows, agent, range, ended) {
  range.low = Math.min(range.low, ...agent.q);
  range.high = Math.max(range.high, ...agent.q);
  const percent = (size) => `${(100 * size) / (range.high - range.low)}%`;
  [...rows].forEach((row, action) => {
    const q = ended ? 0 : agent.q[action];
    row.classList.toggle("best", action === agent.action);
    row.querySelector("button").disabled = ended;
    row.querySelector("output").textContent = ended ? "" : (+q.toFixed(2)).toFixed(2);
    const bar = { width: percent(Math.abs(q)), marginLeft: percent(Math.min(q, 0) - range.low) };
    Object.assign(row.querySelector(".bar").style, bar);
  });
}

// One column for each step, one row for each unit.
function drawMemory(canvas, memories) {
  canvas.width = Math.max(memories.length, 12);
  canvas.height = memories[0].length;
  const size = memories.flat().reduce((most, value) => Math.max(most, Math.abs(value)), 1e-6);
  const pen = canvas.getContext("2d");
  const image = pen.createImageData(canvas.width, canvas.height);
  memories.forEach((memory, step) =>
    memory.forEach((value, unit) => {
      const colour = value < 0 ? [0, 114, 178] : [213, 94, 0];
      image.data.set([...colour, (255 * Math.abs(value)) / size], 4 * (unit * canvas.width + step));
    }),
  );
  pen.putImageData(image, 0, 0);
}
