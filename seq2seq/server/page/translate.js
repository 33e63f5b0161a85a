// Translate: the translation, and for each sentence its words, attention and alternatives.
import { caller, fill, h, lacking, percent, press, roving, signed, sureness, wayMenu, written } from "./dom.js";

const TYPING_PAUSE = 250; // milliseconds
const MAP_COLUMNS = 14; // that fit beside the alternatives

export function startTranslate(part, catalogue, showSearch) {
  const translators = catalogue.models.filter((model) => model.kind === "translator");
  if (!translators.length) return lacking(part, "translator");
  const { way: menu, swap, text, translation } = part.querySelector("form").elements;
  const { ways, chosen } = wayMenu(menu, translators);
  const reverse = () => ways.findIndex(({ from, to }) => from.code === chosen().to.code && to.code === chosen().from.code);

  const ask = caller(part, "translate", (answer) => {
    const sentences = answer?.sentences ?? [];
    translation.value = answer?.text ?? "";
    fill(
      part.querySelector(".notice"),
      answer?.familiarity < 0.5 && `These are mostly words that this model never saw: expect a poor translation. ${chosen().model.note} `,
      answer?.sentence_count > sentences.length && `Only the first ${sentences.length} sentences are shown word by word.`,
    );
    fill(part.querySelector(".result"), sentences.map((versions) => sentenceCard(versions, chosen(), showSearch)));
  });
  const translate = () => ask({ text: text.value, model: chosen().model.name, target: chosen().to.code });

  function turn() {
    const { from, to } = chosen();
    Object.assign(text, written(from));
    Object.assign(translation, written(to));
    fill(part.querySelector(".into"), to.code === "und" ? "Translation" : to.name);
    swap.hidden = reverse() < 0 || from.code === to.code;
    translate();
  }

  let timer;
  text.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(translate, TYPING_PAUSE);
  });
  menu.addEventListener("change", turn);
  swap.addEventListener("click", () => {
    menu.selectedIndex = reverse();
    text.value = translation.value;
    turn();
  });
  turn();
}

function sentenceCard(versions, way, showSearch) {
  const [words, map] = [h("div.aligned"), h("div.scroller")];
  const choices = versions.map((version) =>
    h("button.row", {}, h("span.text", written(way.to), version.text), h("span.figure", {}, signed(version.score, 3))),
  );
  const choose = (rank) => {
    press(choices, choices[rank]);
    showAlignment(versions[rank], way, words, map);
  };
  roving(choices, choose);
  choose(0);
  const { source, attention } = versions[0].alignment;
  return h(`article.card.sentence.${source.length > MAP_COLUMNS ? "long" : ""}`, {},
    h("div.whole", {},
      h("h2", {}, "Word by word"),
      h("p.hint", {}, `Under each word is its probability. ${attention ? "Pick one to see where the decoder looked." : "This model has no attention."}`),
      words),
    attention && h("div", {},
      h("h2", {}, "Attention"),
      h("p.hint", {}, "A row for each word written. Stronger colour is more weight."),
      map),
    h("div", {},
      h("h2", {}, "Alternatives"),
      h("p.hint", {}, "The beam's best paths, by log-probability over length penalty."),
      h("div.alternatives", {}, choices),
      h("button.link", { onclick: () => showSearch(way, source.join(" ")) }, "See the search as a tree →")));
}

function showAlignment({ text, alignment }, way, words, map) {
  const { source, output, confidence, attention } = alignment;
  const sources = source.map((word) => h("span.word.source", {}, h("bdi", {}, word), h("small")));
  const outputs = output.map((word, i) =>
    h(`button.word.${sureness(confidence[i])}`, { onpointerenter: () => choose(i) },
      h("bdi", {}, word), h("small", {}, percent(confidence[i]))),
  );
  const most = Math.max(...(attention ?? []).map((weights) => Math.max(...weights)));
  const rows = (attention ?? []).map((weights, i) =>
    h("tr", { onpointerenter: () => choose(i) },
      h("th", { scope: "row" }, h("bdi", {}, output[i])),
      weights.map((weight, j) => h("td", { "--weight": weight / most, title: `${source[j]}: ${percent(weight)}` }))),
  );

  function choose(i) {
    press(outputs, outputs[i]);
    rows.forEach((row, place) => row.classList.toggle("chosen", place === i));
    attention?.[i]?.forEach((weight, j) => {
      sources[j].style.setProperty("--weight", weight / most);
      fill(sources[j].lastChild, percent(weight));
    });
  }

  fill(words, h("div.words", written(way.to), outputs), h("div.words", written(way.from), sources),
    output.join(" ") !== text && h("p.hint.story", {}, "These are the model's own words, before markup, names and numbers were put right."));
  const heads = source.map((word) => h("th", { scope: "col" }, h("bdi", {}, word)));
  fill(map, h("table.map", { dir: way.from.direction }, h("tr", {}, h("th"), heads), rows));
  roving(outputs, choose);
  choose(0);
}
