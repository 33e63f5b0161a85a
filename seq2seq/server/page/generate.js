// Generate: two methods side by side, and the distribution behind each token.
import { caller, counted, fill, h, lacking, meter, onSubmit, percent, piece, press, roving, signed, sureness, written } from "./dom.js";
import { flag, settings } from "./settings.js";

export function startGenerate(part, catalogue) {
  const writers = catalogue.models.filter((model) => model.kind === "language model");
  if (!writers.length) return lacking(part, "language model");
  const form = part.querySelector("form");
  const { model: menu, prompt, max_tokens, seed } = form.elements;
  const model = () => writers[menu.selectedIndex];
  fill(menu, writers.map(({ name }) => h("option", {}, name)));

  // Both sides draw the same random numbers, so they differ only where their methods do.
  let drawnSeed = null;
  const sides = [0, 1].map((method) => {
    const controls = settings(catalogue, method, ["max_tokens", "seed"], () => drawnSeed !== null && run());
    const outputs = h("div.outputs");
    const card = h("div.card.side", {}, controls.element, h("div", {}, h("p.error", { role: "alert" }), outputs));
    const ask = caller(card, "generate", (answer, asked) => fill(outputs, answer && generation(answer, asked, model())));
    function run() {
      const { decoding, amateur } = controls.request();
      const shared = { max_tokens: max_tokens.valueAsNumber, seed: seed.value ? seed.valueAsNumber : drawnSeed };
      ask({ model: model().name, prompt: prompt.value, amateur, decoding: { ...decoding, ...shared }, explain: true });
    }
    return { card, controls, run };
  });

  const offerAmateurs = () => sides.forEach((side) => side.controls.offerAmateurs(model().amateurs));
  menu.addEventListener("change", offerAmateurs);
  offerAmateurs();
  fill(part.querySelector(".sides"), sides.map((side) => side.card));
  onSubmit(form, () => {
    drawnSeed = Math.floor(Math.random() * 1e6);
    for (const side of sides) side.run();
  });
}

function generation({ outputs, decoding }, asked, model) {
  const panel = h("div.distribution", { "aria-live": "polite" });
  const tokens = outputs.flatMap((output) => output.tokens ?? []);
  const spans = new Map(tokens.map((token) => [token, tokenSpan(token)]));
  const choose = (i) => {
    press(spans.values(), spans.get(tokens[i]));
    fill(panel, distribution(tokens[i].distribution, Boolean(asked.amateur)));
  };
  const paragraphs = outputs.map((output) => {
    if (!output.tokens) return h("p.text", written(model.writes), output.text);
    const added = output.tokens.reduce((length, token) => length + token.text.length, 0);
    const start = h("b", {}, output.text.slice(0, output.text.length - added));
    return h("p.text", written(model.writes), start, output.tokens.map((token) => spans.get(token)));
  });
  roving([...spans.values()], choose);
  choose(0);
  const flags = Object.entries(decoding).map(([name, value]) => `--${flag(name)} ${value}`);
  const { proved } = outputs[0];
  return [
    paragraphs,
    proved !== null && h("p.hint", {}, proved ? "Proved: no output scores higher." : "The search gave up before it had a proof."),
    h("p.legend", {}, h("i.sure", {}, "likely"), h("i.fair", {}, "under 60%"), h("i.unsure", {}, "under 25%")),
    panel,
    h("p.hint", {}, "As flags: ", flags.map((own) => [h("code", {}, own), " "])),
  ];
}

/** Not a button element, which would break the joins between an Urdu word's tokens. */
function tokenSpan({ text, distribution }) {
  const { token, probability } = distribution.candidates.find((candidate) => candidate.chosen);
  const title = `${token}: ${percent(probability)}`;
  const classes = `${sureness(probability)}.${text ? "" : "silent"}`;
  return h(`span.token.${classes}`, { role: "button", title, "data-token": token }, text);
}

function distribution({ candidates, stages, entropy }, hasAmateur) {
  const hasShares = candidates[0].share !== null;
  const after = ({ cut_by, share, score }) => {
    if (cut_by) return `cut by ${flag(cut_by)}`;
    return hasShares ? [percent(share), meter(share)] : signed(score);
  };
  const names = ["Token", hasAmateur ? "Expert − amateur" : "Model", hasShares ? "After the options" : "Score"];
  return [
    h("table.list", {},
      h("tr", {}, names.map((name) => h("th", {}, name))),
      candidates.map((candidate) => h(`tr.${candidate.chosen ? "chosen" : ""}.${candidate.cut_by ? "cut" : ""}`, {},
        h("td", {}, piece(candidate.token)),
        h("td.gauge", {}, percent(candidate.probability), meter(candidate.probability)),
        h("td.gauge", {}, after(candidate))))),
    h("ol.stages", {}, stages.map(({ option, tokens, mass }, i) =>
      h("li", {}, h("b", {}, flag(option)), counted(tokens, "token"),
        h("small", {}, i ? `${percent(mass)} of the mass` : `entropy ${entropy.toFixed(1)} bits`)))),
  ];
}
