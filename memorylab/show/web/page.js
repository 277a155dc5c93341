// The buttons, and who is in control.

const $ = (id) => document.getElementById(id);
const ARROW_KEYS = { ArrowUp: "up", ArrowDown: "down", ArrowLeft: "left", ArrowRight: "right" };

class Game {
  constructor(about, record, agent) {
    Object.assign(this, { about, record, agent, timer: null });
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
    $("step").onclick = () => (this.pause(), this.step(agent.action));
    $("restart").onclick = () => this.begin();
    $("world").onclick = (event) => this.place(Number(event.target.dataset.cell));
    document.onkeydown = (event) => {
      const action = about.arrows[ARROW_KEYS[event.key]];
      if (action === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      this.takeOver(action);
    };
    window.onresize = () => {
      $("world").style.minHeight = $("view").style.minHeight = "";
      this.draw();
    };
    this.begin();
    this.explain();
  }

  explain() {
    const { words, memory, output, style, window: latest } = this.about;
    for (const part of ["task", "standing", "sees", "pays"]) $(part).textContent = words[part];
    drawLegend($("legend"), this.record.legend, this.episode.picture(), style);
    const bar = output === "scores" ? "its score for an action" : "an action's Q-value: what it expects to earn from there";
    $("values-note").textContent = `Each bar is ${bar}. It takes the highest. Tap an action to play yourself.`;
    $("remember").textContent = words.remember && `What must be remembered? ${words.remember}`;
    $("chart").hidden = !memory;
    const units = this.agent.memories[0].length;
    $("last-unit").textContent = `unit ${units}`;
    const some = units < memory ? `the first ${units} of the ${memory}` : "the";
    $("memory-note").textContent = memory
      ? `These are ${some} numbers that it carries from step to step. Blue is below 0, and red above.`
      : latest > 1
        ? `This agent has no memory but its last ${latest} observations.`
        : "This agent has no memory.";
  }

  // With no start given, any other than the present one.
  begin(start) {
    const n = this.record.starts.length;
    // In a stochastic world, the last start must not give the next one away.
    const { chances, startChances } = this.record;
    if (chances || startChances) start ??= sample(startChances ?? Array(n).fill(1));
    start ??= ((this.episode?.start ?? 0) + 1 + Math.floor(Math.random() * (n - 1))) % n;
    this.episode = new Episode(this.record, this.about, start);
    this.agent.reset();
    this.agent.see(this.episode.observation(), -1, 0);
    this.byHand = this.helped = false;
    this.range = { low: 0, high: 1 };
    this.pause();
  }

  // The agent observes every step, so its memory is right when it gets control back.
  step(action, byHand = false) {
    if (this.episode.ended) return;
    this.byHand = byHand;
    this.lastView = this.episode.view();
    this.helped ||= byHand;
    this.episode.step(action);
    if (this.episode.ended) return this.pause();
    this.agent.see(this.episode.observation(), action, this.episode.reward);
    this.draw();
  }

  takeOver(action) {
    this.pause();
    this.step(action, true);
  }

  play() {
    if (this.episode.ended) this.begin(this.record.chances ? undefined : this.episode.start);
    this.byHand = false;
    this.timer = setInterval(() => this.step(this.agent.action), this.about.horizon > 100 ? 40 : 450);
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
    $("message").textContent = start < 0 ? "The task has no such layout." : "";
    if (start >= 0) this.begin(start);
  }

  // How the agent would play this start alone.
  preview() {
    const episode = new Episode(this.record, this.about, this.episode.start);
    const agent = new Agent(this.about, this.agent.think);
    agent.reset();
    for (let action = -1; !episode.ended; episode.step((action = agent.action))) {
      agent.see(episode.observation(), action, episode.reward);
    }
    return episode;
  }

  caption() {
    const { episode, about } = this;
    const last = episode.time ? ` Last action: ${about.actions[episode.action]}, for ${decimals(episode.reward)}.` : "";
    const who = this.byHand ? "You drive. " : "";
    const total = `${this.record.discount < 1 ? "Discounted return" : "Return"}: ${decimals(episode.earned)}.`;
    return `${who}Step ${episode.time} of at most ${about.horizon}.${last} ${total}`;
  }

  outcome() {
    const { episode, record } = this;
    const who = this.helped ? "With your moves it" : "It";
    const most = record.most ? ` This start allows at most ${decimals(record.most[episode.start])}.` : "";
    return `${episode.ending()} ${who} earned ${decimals(episode.earned)} in ${steps(episode.time)}.${most}`;
  }

  draw() {
    const { about, agent, episode } = this;
    const route = this.pieces.length ? (episode.route ??= this.preview()) : null;
    const { trail } = this.helped || !route ? episode : route;
    drawPicture($("world"), episode.picture(), about.style, Math.max(0.4 * innerHeight, 200), trail);
    // At the end it shows what the last choice was made from.
    $("view-title").textContent = `What the agent ${episode.ended ? "saw last" : "sees"}`;
    drawPicture($("view"), episode.ended ? this.lastView : episode.view(), about.style, 150);
    drawValues($("values").children, agent, this.range, episode.ended);
    if (about.memory) {
      const columns = Math.max(agent.memories.length, Math.min(Math.ceil(about.horizon / about.actionRepeat), 12));
      drawMemory($("memory"), agent.memories, columns);
      $("last-step").textContent = `step ${(columns - 1) * about.actionRepeat}`;
    }
    $("caption").textContent = this.caption();
    $("outcome").textContent = episode.ended ? this.outcome() : "";
    $("play").textContent = this.timer ? "Pause" : episode.ended ? "Again" : this.byHand ? "Hand back" : "Play";
    $("step").disabled = episode.ended;
    if (route) {
      const length = route.late ? "never arrives" : steps(route.time);
      $("route").textContent = `Agent's route: ${length}. Shortest: ${episode.shortest()}. Tap a cell to place the:`;
    }
  }
}

function report(error) {
  $("game").hidden = true;
  $("message").textContent = error instanceof Trouble ? error.message : "A file of this page is damaged. Export again.";
}

async function start() {
  const [about, record] = await Promise.all(["agent.json", "world.json"].map(fetchJson));
  const agent = await Agent.load(about);
  document.title = $("title").textContent = about.title;
  $("message").textContent = "";
  $("game").hidden = false; // pictures are fitted to the room that they have
  window.game = new Game(about, record, agent);
}

window.addEventListener("error", (event) => report(event.error));
start().catch(report);
