// An episode, played by looking up world.json. The rules themselves stay in Python.

function draw(chances) {
  let left = Math.random() * chances.reduce((sum, chance) => sum + chance);
  return Math.max(0, chances.findIndex((chance) => (left -= chance) < 0));
}

class Episode {
  constructor(record, about, start) {
    Object.assign(this, { record, about, start });
    this.node = record.starts[start];
    this.time = this.earned = 0;
    this.ended = false;
    this.trail = [this.picture().robot];
  }

  unpack(parts) {
    const [tiles, robot, heading, labels] = parts.map((part) => this.record.pool[part]);
    return { tiles, robot, heading, labels };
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

  // Where the outcomes of so many moves begin and end.
  outcomes(move, moves = 1) {
    return [move, move + moves].map((at) => this.record.firstOutcome?.[at] ?? at);
  }

  step(action) {
    const { record, about } = this;
    for (let repeat = 0; repeat < about.actionRepeat && !this.ended; repeat++) {
      const [first, end] = this.outcomes(this.node * about.actions.length + action);
      const move = first + (record.chances ? draw(record.chances.slice(first, end)) : 0);
      const last = ++this.time >= about.horizon;
      this.earned += record.pool[((last && record.deadlineRewards) || record.rewards)[move]];
      this.node = record.next[move];
      this.ended = last || this.node >= record.firstEnding;
      this.trail.push(this.picture().robot);
    }
  }

  // The fewest steps from the start to an ending, breadth first.
  shortest() {
    const { next, starts, firstEnding } = this.record;
    const actions = this.about.actions.length;
    const steps = new Map([[starts[this.start], 0]]);
    for (const [node, n] of steps) {
      if (node >= firstEnding) return n;
      for (const child of next.slice(...this.outcomes(node * actions, actions))) {
        if (!steps.has(child)) steps.set(child, n + 1);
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
