// Beam search: the tree, a step at a time.
import { addressed } from "./address.js";
import { counted, fill, h, percent, phrase, piece, press, prose, roving, signed, wayMenu, written } from "./dom.js";
import { caller } from "./server.js";

const [WIDTH, HEIGHT, COLUMN, ROW, TOP] = [92, 46, 124, 54, 24]; // pixels
const STEP_TIME = 800; // milliseconds

export function startBeam(part, catalogue) {
  const { elements } = part.querySelector("form");
  const { way: menu, text, sentence, beam, length_alpha: alpha, step: savedStep } = elements;
  const { chosen } = wayMenu(menu, catalogue.models);
  const [play, back, slider, forward] = part.querySelectorAll(".player > [name]");
  let tree, timer;

  const search = caller({
    place: part,
    controls: () => elements,
    route: "beam",
    request: () => ({
      text: text.value,
      sentence: Number(sentence.value),
      model: chosen().model.name,
      target: chosen().to.code,
      beam: beam.valueAsNumber,
      length_alpha: alpha.value ? alpha.valueAsNumber : null,
    }),
    show(answer) {
      stop();
      part.querySelector(".result").hidden = !answer;
      tree = answer && { ...answer, script: chosen().to, steps: linked(answer.steps) };
      if (!tree) return;
      slider.max = tree.steps.length;
      fill(part.querySelector(".subject"), subject(tree));
      showFinishers(part.querySelector(".finishers"), tree);
      showStep();
    },
  });
  const { save, update } = addressed(part, async () => {
    await search();
    if (!tree) return;
    showStep(); // the same tree may be wanted at another step
    part.querySelector(".result > .card").scrollIntoView({ block: "nearest" });
  });

  function showStep() {
    slider.value = Number(savedStep.value) || slider.max;
    draw(part, tree, slider.valueAsNumber);
  }

  function go(step) {
    savedStep.value = Math.max(step, 1);
    showStep();
  }

  function stop() {
    timer = clearInterval(timer);
    fill(play, "Play");
  }

  function start() {
    const atEnd = () => slider.value === slider.max;
    if (atEnd()) go(1);
    fill(play, "Pause");
    timer = setInterval(() => {
      atEnd() ? stop() : go(slider.valueAsNumber + 1);
      save();
    }, STEP_TIME);
  }

  const by = (steps) => () => {
    stop();
    go(slider.valueAsNumber + steps);
  };
  play.addEventListener("click", () => (timer ? stop() : start()));
  back.addEventListener("click", by(-1));
  forward.addEventListener("click", by(1));
  slider.addEventListener("input", by(0));
  // Not on input, since a browser limits how often the address may change.
  for (const name of ["click", "change"]) part.querySelector(".player").addEventListener(name, () => save());
  part.querySelector("form").addEventListener("input", ({ target }) => {
    savedStep.value = "";
    if (target === text || target === menu) sentence.value = "";
  });
  menu.addEventListener("change", update);
}

/** Gives each node its place, and its parent as an object. */
function linked(steps) {
  steps.forEach((nodes, step) =>
    nodes.forEach((node, row) => Object.assign(node, { column: step + 1, row, from: steps[step - 1]?.[node.parent] })),
  );
  return steps;
}

const ancestry = (node) => (node ? [node, ...ancestry(node.from)] : []);
const box = ({ column, row }) => ({ "--x": `${column * COLUMN}px`, "--y": `${TOP + row * ROW}px` });

function edge(node) {
  const [x0, x1] = [(node.column - 1) * COLUMN + WIDTH, node.column * COLUMN];
  const [y0, y1] = [node.from?.row ?? 0, node.row].map((row) => TOP + row * ROW + HEIGHT / 2);
  const middle = (x0 + x1) / 2;
  return h(`path.${node.status}`, { d: `M${x0} ${y0}C${middle} ${y0} ${middle} ${y1} ${x1} ${y1}` });
}

function draw(part, tree, step) {
  const shown = tree.steps.slice(0, step);
  const nodes = shown.flat();
  const isLast = step === tree.steps.length;
  const leader = isLast ? nodes.find((node) => node.best) : shown.at(-1)[0];
  const edges = nodes.map(edge);
  const buttons = nodes.map((node) =>
    h(`button.node.${node.status}`, { ...box(node), title: `${node.token} (${node.status})` },
      piece(node.token), h("small", { dir: "ltr" }, signed(node.total))),
  );
  const mark = (name, end) => {
    const path = new Set(ancestry(end));
    nodes.forEach((node, i) => [edges[i], buttons[i]].forEach((own) => own.classList.toggle(name, path.has(node))));
  };
  const choose = (i) => {
    press(buttons, buttons[i]);
    mark("traced", nodes[i]);
    showPath(part.querySelector(".path"), nodes[i], tree.script);
  };

  const height = TOP + ROW * Math.max(...tree.steps.map((own) => own.length));
  const width = step * COLUMN + WIDTH + 4;
  const scroller = part.querySelector(".scroller");
  scroller.dir = written(tree.script, tree.steps.flat().find((node) => node.best).text).dir;
  fill(
    part.querySelector(".tree"),
    h("svg", { width, height, "aria-hidden": true }, edges),
    h("span.node.root", box({ column: 0, row: 0 }), "start"),
    shown.map((_, i) => h("span.step", box({ column: i + 1, row: 0 }), `step ${i + 1}`)),
    buttons,
  );
  mark("won", leader);
  roving(buttons, choose);
  choose(nodes.indexOf(leader));
  scroller.scrollLeft = (scroller.dir === "rtl" ? -1 : 1) * Math.max(0, (leader.column + 1) * COLUMN - scroller.clientWidth);
  fill(part.querySelector(".story"), story(tree, step));
}

function subject({ start }) {
  return [
    start && ["The model read “", phrase(start), "”. "],
    "Under each token is its path's log-probability. Of the pruned paths, only the nearest misses are drawn.",
  ];
}

function story({ steps }, step) {
  const count = (status) => steps[step - 1].filter((node) => node.status === status).length;
  const ending = count("kept") ? "No live path can still win, so the search stops. " : "No path is left. ";
  return [
    h("b", {}, `Step ${step} of ${steps.length}`),
    `: ${counted(count("kept"), "path")} kept and ${count("finished")} finished. `,
    step === steps.length && `${ending}The winner finished at step ${steps.flat().find((node) => node.best).column}.`,
  ];
}

function showPath(place, node, script) {
  const sum = `${signed(node.from?.total ?? 0)} + (${signed(node.log_prob)}) ≈ ${signed(node.total)}`;
  fill(place,
    prose("p.text", script, node.text),
    h("p.hint", {}, piece(node.token), ` has a probability of ${percent(Math.exp(node.log_prob))} here, so the path comes to ${sum}: ${node.status}.`,
      node.placeholder && " No path may end without this placeholder, so that includes some of the probability of ending."));
}

function showFinishers(place, { steps, script, decoding, translation }) {
  const finished = steps.flat().filter((node) => node.status === "finished");
  finished.sort((a, b) => b.best - a.best || b.score - a.score);
  const rule = decoding.length_alpha
    ? `Every token lowers a path's log-probability, so it is divided by a length penalty (alpha ${decoding.length_alpha}) to give the score.`
    : "With no length penalty, the score is the log-probability, which favours short paths.";
  fill(place, h("p.hint", {}, rule), h("table.list", {},
    h("tr", {}, ["Path", "Tokens", "Log-prob.", "Score"].map((name) => h("th", {}, name))),
    finished.map((node) => h(node.best ? "tr.chosen" : "tr", {},
      prose("td.text", script, node.text),
      [node.column, signed(node.total), signed(node.score, 3)].map((value) => h("td.figure", {}, value))))),
    translation && translation !== finished[0].text && h("div.path", {},
      h("p.hint", {}, "This winner had a fault, such as a loop, so the translator searched again. The translation is"),
      prose("p.text", script, translation)));
}
