// The saved agent: a TensorFlow.js model or a table. agent.json describes its inputs.

const LIBRARY = {
  src: "https://cdn.jsdelivr.net/npm/@tensorflow/tfjs@4.22.0/dist/tf.min.js",
  integrity: "sha384-vE8hbVJ4lezako5rlvE7bY0BVzWlFhZncPlckrqNwcUQpVtgbENTgZ8TBbnPjZre",
  crossOrigin: "anonymous",
};

// An error whose message is written for the visitor.
class Trouble extends Error {}

async function fetchJson(name) {
  const response = await fetch(name).catch(() => null);
  if (!response?.ok) throw new Trouble(`${name} could not be loaded. Serve the whole folder over HTTP.`);
  return response.json().catch(() => {
    throw new Trouble(`${name} is damaged. Export again.`);
  });
}

function loadLibrary(ownCopy) {
  return new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), ownCopy ? { src: ownCopy } : LIBRARY);
    const mend = "Go online, or export again with --library.";
    script.onload = resolve;
    script.onerror = () => reject(new Trouble(`TensorFlow.js could not be loaded. ${mend}`));
    document.head.append(script);
  });
}

async function loadTable(about) {
  const table = await fetchJson(about.model);
  const rows = new Map(table.inputs.map((inputs, row) => [inputs.join(), table.q[row]]));
  return (inputs) => [rows.get(inputs.join()) ?? about.actions.map(() => about.initialQ), []];
}

async function loadNetwork(about) {
  await loadLibrary(about.library);
  await tf.setBackend("cpu"); // for one small step it beats the GPU, and keeps full precision
  const model = await tf.loadLayersModel(`./${about.model}`).catch(() => {
    throw new Trouble("model.json or weights.bin is missing or damaged. Export again.");
  });
  const oneHot = (value, levels) => Array.from({ length: levels }, (_, level) => +(level === value));
  return (inputs, memory) => {
    const x = inputs.flatMap((value, i) => (about.levels[i] ? oneHot(value, about.levels[i]) : value));
    x.unshift(...about.flags.map(([i, value]) => +(inputs[i] === value)));
    return tf.tidy(() => {
      const given = (about.memory ? [x, memory] : [x]).map((row) => tf.tensor2d([row]));
      const [q, next] = [model.predict(given)].flat().map((output) => [...output.dataSync()]);
      return [q, next ?? []];
    });
  };
}

class Agent {
  static async load(about) {
    return new Agent(about, await (about.model === "model.json" ? loadNetwork : loadTable)(about));
  }

  constructor(about, think) {
    Object.assign(this, { about, think });
  }

  reset() {
    this.inputs = this.about.levels.map((levels) => (levels ? -1 : 0));
    this.memory = Array(this.about.memory).fill(0);
    this.memories = [];
  }

  see(observation, action, reward) {
    const { window, lastAction, lastReward } = this.about;
    const older = this.inputs.slice(observation.length, observation.length * window);
    this.inputs = [...older, ...observation, ...(lastReward ? [reward] : []), ...(lastAction ? [action] : [])];
    [this.q, this.memory] = this.think(this.inputs, this.memory);
    this.memories.push(this.memory.slice(0, 128)); // as many as are drawn
    this.action = this.q.indexOf(Math.max(...this.q));
  }
}
