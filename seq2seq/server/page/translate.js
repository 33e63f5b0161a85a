// Translate: the translation, and for each sentence its words, attention and alternatives.
import { address, addressed } from "./address.js";
import { directionOf, fill, h, isolated, lacking, percent, phrase, press, prose, roving, signed, sureness, wayMenu, written } from "./dom.js";
import { caller } from "./server.js";

const TYPING_PAUSE = 250; // milliseconds
const MAP_COLUMNS = 14; // that fit beside the alternatives

export function startTranslate(part, catalogue) {
  const translators = catalogue.models.filter((model) => model.kind === "translator");
  if (!translators.length) return lacking(part, "translator");
  const { elements } = part.querySelector("form");
  const { way: menu, swap, copy, text, translation } = elements;
  const { ways, chosen } = wayMenu(menu, translators);

  /** The opposite direction, in the same model if it has one. */
  function reverse() {
    const { model, from, to } = chosen();
    const opposite = ways.filter((way) => way.from.code === to.code && way.to.code === from.code && from.code !== to.code);
    return opposite.find((way) => way.model === model) ?? opposite[0];
  }

  const translate = caller({
    place: part,
    controls: () => elements,
    route: "translate",
    request: () => ({ text: text.value, model: chosen().model.name, target: chosen().to.code }),
    show(answer) {
      const sentences = answer?.sentences ?? [];
      if (answer) Object.assign(translation, written(chosen().to, answer.text));
      fill(translation, answer && isolated(answer.text, translation.dir));
      Object.assign(copy, { hidden: !answer?.text, textContent: "Copy" });
      fill(
        part.querySelector(".notice"),
        answer?.familiarity < 0.5 && sentences.length > 0 &&
          `These are mostly words that this model never saw: expect a poor translation. ${chosen().model.note} `,
        answer?.text.trim() && !sentences.length && `This is in ${chosen().to.name} already, or has no words, so it is left as it is.`,
        answer?.sentence_count > sentences.length && `Only the first ${sentences.length} sentences are shown word by word.`,
      );
      fill(part.querySelector(".result"), sentences.map((sentence) => sentenceCard(sentence, chosen(), menu.value)));
    },
  });

  function refresh() {
    const [count, most] = [[...text.value].length, catalogue.max_characters];
    fill(part.querySelector(".count"), `${count.toLocaleString("en")} / ${most.toLocaleString("en")}`);
    text.setCustomValidity(count > most ? `It is over the limit of ${most.toLocaleString("en")} characters. Shorten it.` : "");
    swap.hidden = !(chosen() && reverse());
    if (!chosen()) return; // a link named a model that is not here
    const { from, to } = chosen();
    const dir = directionOf(text.value, from.direction);
    Object.assign(text, { dir, lang: (dir !== from.direction && dir === to.direction ? to : from).code });
    fill(part.querySelector(".into"), to.code === "und" ? "Translation" : to.name);
  }

  const { submit } = addressed(part, translate, refresh);
  let timer;
  text.addEventListener("input", () => {
    refresh();
    clearTimeout(timer);
    timer = setTimeout(submit, TYPING_PAUSE, "replaceState");
  });
  menu.addEventListener("change", () => {
    refresh();
    submit();
  });
  swap.addEventListener("click", () => {
    menu.selectedIndex = ways.indexOf(reverse());
    text.value = translation.value || text.value;
    menu.dispatchEvent(new Event("change"));
  });
  copy.addEventListener("click", async () => {
    getSelection().selectAllChildren(translation);
    // A page from another machine has no clipboard API without HTTPS.
    await (navigator.clipboard?.writeText(translation.value) ?? document.execCommand("copy"));
    fill(copy, "Copied");
  });
}

function sentenceCard({ search, alternatives: versions }, way, wayName) {
  const [words, map] = [h("div.aligned"), h("div.scroller")];
  const choices = versions.map((version) =>
    h("button.row", {}, prose("span.text", way.to, version.text), h("span.figure", {}, signed(version.score, 3))),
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
      h("a.link", { href: address("beam", { way: wayName, ...search }) }, "See the search as a tree →")));
}

function showAlignment({ text, alignment }, way, words, map) {
  const { source, output, confidence, attention } = alignment;
  const sources = source.map((word) => h("span.word.source", {}, phrase(word), h("small")));
  const outputs = output.map((word, i) =>
    h(`button.word.${sureness(confidence[i])}`, {}, phrase(word), h("small", {}, percent(confidence[i]))),
  );
  const most = Math.max(...(attention ?? []).map((weights) => Math.max(...weights)));
  const rows = (attention ?? []).map((weights, i) =>
    h("tr", { onclick: () => choose(i) },
      h("th", { scope: "row" }, phrase(output[i])),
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

  const sourceText = source.join(" ");
  fill(words, h("div.words", written(way.to, text), outputs), h("div.words", written(way.from, sourceText), sources));
  const heads = source.map((word) => h("th", { scope: "col" }, phrase(word)));
  fill(map, h("table.map", { dir: written(way.from, sourceText).dir }, h("tr", {}, h("th"), heads), rows));
  roving(outputs, choose);
  choose(0);
}
