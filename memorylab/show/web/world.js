// An episode, played by looking up world.json. The rules themselves stay in Python.

const WAYS = [["up", 0, -1], ["right", 1, 0], ["down", 0, 1], ["left", -1, 0]]; // by heading

function sample(probs) {
  let left = Math.random() * probs.reduce((sum, p) => sum + p);
  return Math.max(0, probs.findIndex((p) => (left -= p) < 0));
}

class Episode {
  constructor(record, about, start) {
    Object.assign(this, { record, about, start });
    this.node = record.starts[start];
    this.time = this.earned = this.reward = 0;
    this.ended = false;
    this.trail = this.picture().robot ? [[this.picture().robot]] : []; // unbroken stretches of cells
  }

  unpack(parts) {
    const [tiles, robot, heading, labels, caption] = parts.map((part) => this.record.pool[part]);
    return { tiles, robot, heading, labels, caption };
  }

  picture() {
    return this.unpack(this.record.pictures[this.node]);
  }

  view() {
    return this.unpack(this.record.views[this.record.look[this.node]]);
  }

  observation() {
    return Array.from(this.record.observations[this.record.look[this.node]], Number);
  }

  // Where the outcomes of so many (node, action) pairs begin and end.
  outcomes(pair, pairs = 1) {
    return [pair, pair + pairs].map((at) => this.record.firstOutcome?.[at] ?? at);
  }

  step(action) {
    const { record, about } = this;
    Object.assign(this, { action, reward: 0 });
    for (let repeat = 0; repeat < about.actionRepeat && !this.ended; repeat++) {
      const [first, end] = this.outcomes(this.node * about.actions.length + action);
      const edge = first + (record.chances ? sample(record.chances.slice(first, end)) : 0);
      const last = ++this.time >= about.horizon;
      const reward = record.pool[((last && record.deadlineRewards) || record.rewards)[edge]];
      const before = this.picture();
      this.reward += reward;
      this.earned += reward * record.discount ** (this.time - 1);
      this.node = record.next[edge];
      const over = this.node >= record.firstEnding;
      this.late = last && (!over || !!record.deadlineRewards);
      this.ended = last || over;
      this.extendTrail(before, action);
    }
  }

  // A jump breaks the trail. It then leads to the goal or the trap that sent the robot away.
  extendTrail({ tiles, robot: from, heading }, action) {
    const to = this.picture().robot;
    if (!from || !to || !this.trail.length) return;
    if (Math.abs(to[0] - from[0]) + Math.abs(to[1] - from[1]) <= 1) return this.trail.at(-1).push(to);
    const way = WAYS[heading ?? WAYS.findIndex(([name]) => this.about.arrows[name] === action)];
    const [x, y] = way ? [from[0] + way[1], from[1] + way[2]] : from;
    if ([..."GgX"].includes(tiles[y]?.[x])) this.trail.at(-1).push([x, y]);
    this.trail.push([to]);
  }

  ending() {
    const { pool, lateEndings, endings, firstEnding } = this.record;
    return pool[this.late ? lateEndings[this.node] : endings[this.node - firstEnding]];
  }

  // The fewest steps from the start to an ending, breadth first.
  shortest() {
    const { next, starts, firstEnding } = this.record;
    const actions = this.about.actions.length;
    const reached = new Map([[starts[this.start], 0]]);
    for (const [node, n] of reached) {
      if (node >= firstEnding) return n;
      for (const child of next.slice(...this.outcomes(node * actions, actions))) {
        if (!reached.has(child)) reached.set(child, n + 1);
      }
    }
  }
}

// The start that has one piece moved to a cell. A piece that is there already swaps places with it.
function startWith(record, start, piece, cell) {
  const from = record.pieces[piece][start];
  const wanted = Object.entries(record.pieces).map(([name, cells]) => {
    const stays = cells[start] === cell ? from : cells[start];
    return [cells, name === piece ? cell : stays];
  });
  return record.starts.findIndex((_, n) => wanted.every(([cells, place]) => cells[n] === place));
}
