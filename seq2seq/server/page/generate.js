// Generate: two methods side by side, and the distribution behind each token.
import { addressed } from "./address.js";
import { counted, fill, flag, h, isolated, isPhone, lacking, meter, percent, piece, press, prose, roving, signed, sureness, written } from "./dom.js";
import { caller } from "./server.js";
import { settings } from "./settings.js";

export function startGenerate(part, catalogue) {
  const writers = catalogue.models.filter((model) => model.kind === "language model");
  if (!writers.length) return lacking(part, "language model");
  const form = part.querySelector("form");
  const { model: menu, prompt, max_tokens, seed, drawn, left, right } = form.elements;
  const model = () => writers[menu.selectedIndex];
  fill(menu, writers.map(({ name }) => h("option", { value: name }, name)));

  const sides = [left, right].map((field, method) => {
    const controls = settings(catalogue, field, method, ["max_tokens", "seed"], () => update());
    const outputs = h("div.outputs");
    const card = h("div.card.side", {}, controls.element, h("div", {}, h("p.error", { role: "alert" }), outputs));
    const run = caller({
      place: card,
      controls: () => [...part.querySelectorAll(".bar [name]"), ...card.querySelectorAll("input")],
      route: "generate",
      request() {
        const { decoding, amateur } = controls.request();
        // Both sides draw the same random numbers, so they differ only where their methods do.
        const shared = { max_tokens: max_tokens.valueAsNumber, seed: Number(seed.value || drawn.value) };
        return { model: menu.value, prompt: prompt.value, amateur, decoding: { ...decoding, ...shared }, explain: true };
      },
      show: (answer, asked) => fill(outputs, answer && generation(answer, asked, model())),
    });
    return { card, controls, run };
  });
  fill(part.querySelector(".sides"), sides.map((side) => side.card));

  const load = () => sides.forEach((side) => side.controls.load(model()?.amateurs ?? []));
  form.addEventListener("submit", () => { // before the form is read
    drawn.value = Math.floor(Math.random() * 1e6);
    if (isPhone()) part.querySelector(".sides").scrollIntoView();
  });
  const { update } = addressed(part, () => sides.forEach((side) => side.run()), load);
  menu.addEventListener("change", () => {
    load();
    update();
  });
}

function generation({ outputs, decoding }, asked, model) {
  const panel = h("div.distribution", { "aria-live": "polite" });
  const tokens = outputs.flatMap((output) => output.tokens ?? []);
  const spans = new Map(tokens.map((token) => [token, tokenSpan(token)]));
  const choose = (i) => {
    press(spans.values(), spans.get(tokens[i]));
    fill(panel, distribution(tokens[i].distribution));
  };
  const paragraphs = outputs.map((output) => {
    if (!output.tokens) return prose("p.text", model.writes, output.text);
    const added = output.tokens.reduce((length, token) => length + token.text.length, 0);
    const attributes = written(model.writes, output.text);
    const start = h("b", {}, isolated(output.text.slice(0, output.text.length - added), attributes.dir));
    return h("p.text", attributes, start, output.tokens.map((token) => spans.get(token)));
  });
  roving([...spans.values()], choose);
  if (!isPhone()) choose(0); // there, its table would part the two texts
  const flags = Object.entries({ model: asked.model, amateur: asked.amateur, ...decoding })
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `--${flag(name)} ${quoted(String(value))}`);
  const { proved } = outputs[0];
  return [
    paragraphs,
    proved !== null && h("p.hint", {}, proved ? "Proved: no output scores higher." : "The search gave up before it had a proof."),
    h("p.legend", {}, h("i.sure", {}, "likely"), h("i.fair", {}, "under 60%"), h("i.unsure", {}, "under 25%")),
    panel,
    h("p.hint.flags", {}, "As flags, run beside the models' folders: ", flags.map((own) => [h("code", {}, own), " "])),
  ];
}

const quoted = (word) => (/^[\w.+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** Not a button element, which would break the joins between an Urdu word's tokens. */
function tokenSpan({ text, distribution }) {
  const { token, probability } = distribution.candidates.find((candidate) => candidate.chosen);
  const title = `${token}: ${percent(probability)}`;
  const classes = `${sureness(probability)}.${text ? "" : "silent"}`;
  return h(`span.token.${classes}`, { role: "button", title, "data-token": token }, text);
}

function distribution({ candidates, stages, entropy }) {
  const hasShares = candidates[0].share !== null;
  const after = ({ cut_by, share, score }) => {
    if (cut_by) return `cut by ${flag(cut_by)}`;
    return hasShares ? [percent(share), meter(share)] : signed(score);
  };
  const rows = candidates.map((candidate) => h(`tr.${candidate.chosen ? "chosen" : ""}.${candidate.cut_by ? "cut" : ""}`, {},
    h("td.figure", {}, candidate.rank),
    h("td", {}, piece(candidate.token)),
    h("td.gauge", {}, percent(candidate.probability), meter(candidate.probability)),
    h("td.gauge", {}, after(candidate))));
  const isKept = (candidate) => !candidate.cut_by;
  const more = stages.at(-1).tokens - candidates.filter(isKept).length;
  if (more) {
    const note = h("td.figure", { colspan: 3 }, `and ${more.toLocaleString("en")} more kept`);
    rows.splice(candidates.findLastIndex(isKept) + 1, 0, h("tr", {}, h("td"), note));
  }
  const effect = ({ tokens, mass }, i) => {
    if (!i) return `entropy ${entropy.toFixed(1)} bits`;
    return tokens === stages[i - 1].tokens ? "cuts nothing" : `${percent(mass)} of the mass it got`;
  };
  const names = ["Rank", "Token", "Model", hasShares ? "After the options" : "Score"];
  return [
    h("table.list", {}, h("tr", {}, names.map((name) => h("th", {}, name))), rows),
    h("ol.stages", {}, stages.map((stage, i) =>
      h("li", {}, h("b", {}, flag(stage.option)), counted(stage.tokens, "token"), h("small", {}, effect(stage, i))))),
  ];
}
