// The buttons, and who is in control.

const $ = (id) => document.getElementById(id);
const ARROW_KEYS = { ArrowUp: "up", ArrowDown: "down", ArrowLeft: "left", ArrowRight: "right" };

class Game {
  constructor(about, record, agent) {
    Object.assign(this, { about, record, agent, range: { low: 0, high: 1 }, timer: null });
    this.pieces = Object.keys(record.pieces);
    about.actions.forEach((name, action) => {
      const row = $("values").appendChild(element("div", "", "value"));
      row.append(element("button", name), element("div", "", "track"), element("output"));
      row.querySelector(".track").append(element("div", "", "bar"));
      row.querySelector("button").onclick = () => this.takeOver(action);
    });
    this.pieces.forEach((name, piece) => {
      $("pieces").appendChild(element("button", name)).onclick = () => this.choosePiece(piece);
    });
    this.choosePiece(0);
    $("play").onclick = () => (this.timer ? this.pause() : this.play());
    $("step").onclick = () => (this.pause(), this.move(agent.action));
    $("restart").onclick = () => this.begin();
    $("world").onclick = (event) => this.place(Number(event.target.dataset.cell));
    document.onkeydown = (event) => {
      const action = about.arrows[ARROW_KEYS[event.key]];
      if (action === undefined) return;
      event.preventDefault();
      this.takeOver(action);
    };
    $("memory").hidden = !about.memory;
    $("memory-note").textContent = about.memory ? "steps →; blue below 0, red above" : "It has none.";
    this.begin();
  }

  // With no start given, any other than the present one.
  begin(start) {
    const n = this.record.starts.length;
    // Where there is chance, the last start must not give the next one away.
    const { chances, startChances } = this.record;
    if (chances || startChances) start ??= draw(startChances ?? Array(n).fill(1));
    start ??= ((this.episode?.start ?? 0) + 1 + Math.floor(Math.random() * (n - 1))) % n;
    this.episode = new Episode(this.record, this.about, start);
    this.agent.reset();
    this.agent.see(this.episode.observation(), -1);
    this.byHand = this.helped = false;
    this.pause();
  }

  // The agent watches every move, so its memory is right when it gets control back.
  move(action, byHand = false) {
    if (this.episode.ended) return;
    this.byHand = byHand;
    this.helped ||= byHand;
    this.episode.step(action);
    if (this.episode.ended) return this.pause();
    this.agent.see(this.episode.observation(), action);
    this.draw();
  }

  takeOver(action) {
    this.pause();
    this.move(action, true);
  }

  play() {
    if (this.episode.ended) this.begin(this.record.chances ? undefined : this.episode.start);
    this.byHand = false;
    this.timer = setInterval(() => this.move(this.agent.action), this.about.horizon > 100 ? 40 : 450);
    this.draw();
  }

  pause() {
    clearInterval(this.timer);
    this.timer = null;
    this.draw();
  }

  choosePiece(piece) {
    this.piece = piece;
    [...$("pieces").children].forEach((button, n) => button.setAttribute("aria-pressed", n === piece));
  }

  place(cell) {
    if (!this.pieces.length || Number.isNaN(cell)) return;
    const start = startWith(this.record, this.episode.start, this.pieces[this.piece], cell);
    $("message").textContent = start < 0 ? "That layout is not among those exported." : "";
    if (start < 0) return;
    this.choosePiece((this.piece + 1) % this.pieces.length);
    this.begin(start);
  }

  // How the agent would play this start alone.
  preview() {
    const episode = new Episode(this.record, this.about, this.episode.start);
    const agent = new Agent(this.about, this.agent.think);
    agent.reset();
    for (let action = -1; !episode.ended; episode.step((action = agent.action))) {
      agent.see(episode.observation(), action);
    }
    return episode;
  }

  draw() {
    const { about, agent, episode } = this;
    const route = this.pieces.length ? (episode.route ??= this.preview()) : null;
    drawPicture($("world"), episode.picture(), about.style, (this.helped ? episode : route)?.trail);
    drawPicture($("view"), episode.view(), about.style);
    drawValues($("values").children, agent, this.range, episode.ended);
    if (about.memory) drawMemory($("memory"), agent.memories);
    const state = episode.ended ? "Ended at step" : this.byHand ? "You drive: step" : "Step";
    $("caption").textContent = `${state} ${episode.time}, return ${(+episode.earned.toFixed(2)).toFixed(2)}`;
    $("play").textContent = this.timer ? "Pause" : episode.ended ? "Again" : this.byHand ? "Hand back" : "Play";
    $("step").disabled = episode.ended;
    if (route) {
      const length = route.node >= this.record.firstEnding ? `${route.time} steps` : "never arrives";
      $("route").textContent = `Agent's route: ${length}. Shortest: ${episode.shortest()}. Tap a cell to place the:`;
    }
  }
}

async function start() {
  const [about, record] = await Promise.all(["agent.json", "world.json"].map(fetchJson));
  document.title = $("title").textContent = about.title;
  window.game = new Game(about, record, await Agent.load(about));
  $("message").textContent = "";
  $("game").hidden = false;
}

start().catch((error) => ($("message").textContent = error.message));
