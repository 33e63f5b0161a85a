// What the parts share. Text only ever enters the page as text nodes, so markup in it stays text.

/** An element from "tag.class.class", its attributes ("onclick" listens, "--x" sets CSS) and its children. */
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const isSvg = tag === "svg" || tag === "path";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export function percent(p) {
  if (p > 0 && p < 0.001) return "<0.1%";
  if (p > 0.995 && p < 0.99999) return ">99%";
  return `${(100 * p).toFixed(p > 0 && p < 0.0995 ? 1 : 0)}%`;
}

export const signed = (number, digits = 2) => number.toFixed(digits).replace("-", "−");
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const sureness = (p) => (p >= 0.6 ? "sure" : p >= 0.25 ? "fair" : "unsure");
export const flag = (name) => name.replaceAll("_", "-");
export const isPhone = () => matchMedia("(max-width: 760px)").matches;
export const meter = (share) => h("span.meter", { "--share": Math.max(0, share) });

const RTL = String.raw`\p{scx=Arab}\p{scx=Hebr}\p{scx=Syrc}\p{scx=Thaa}\p{scx=Nkoo}\p{scx=Adlm}`;
const RTL_LETTER = new RegExp(String.raw`(?=\p{L})[${RTL}]`, "u");
// A run is a tag, or words of other scripts with their signs and whole brackets, less the sentence's punctuation.
const PART = String.raw`(?:\([^()\n${RTL}]*\)|\[[^[\]\n${RTL}]*\]|(?<=\d)،(?=\d)|[^\s()[\]"“”«»<>\p{Emoji_Presentation}${RTL}])`;
const WORD = String.raw`${PART}+(?<![.,:;!?'’])`;
const LTR_RUN = new RegExp(String.raw`(<[^<>\n${RTL}]*>|(?![,:;!?'‘]|\.\s)${WORD}(?:[.,:;]? ${WORD})*)`, "u");

/** The direction of most of a text's words, or `otherwise` if it has none. */
export function directionOf(text, otherwise = "ltr") {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  if (!words.length) return otherwise;
  return 2 * words.filter((word) => RTL_LETTER.test(word)).length >= words.length ? "rtl" : "ltr";
}

/** The attributes for a text in a language. Where the language is not known, the text gives the direction. */
export const written = ({ code, direction }, text) => ({ lang: code, dir: direction === "auto" ? directionOf(text) : direction });

/** A text as nodes. Inside right-to-left text, the bidi algorithm would show +92 300 as 300 92+, unless it is isolated. */
export function isolated(text, dir) {
  if (dir !== "rtl") return text;
  return text.split(LTR_RUN).map((part, i) => (i % 2 && /[\p{L}\p{N}]/u.test(part) ? h("span.ltr", {}, part) : part));
}

/** An element that holds a text in a language. */
export function prose(spec, language, text) {
  const attributes = written(language, text);
  return h(spec, attributes, isolated(text, attributes.dir));
}

/** A word or phrase that has its own direction, whatever is around it. */
export function phrase(text) {
  const dir = directionOf(text, /[۔،؟]/.test(text) ? "rtl" : "ltr");
  return h("bdi", { dir }, isolated(text, dir));
}

/** A token, with a faint mark where it starts a word. */
export function piece(token) {
  const starts = token.startsWith("▁");
  return h("bdi.piece", {}, starts && h("span.mark", {}, "▁"), token.slice(starts ? 1 : 0));
}

/** Marks one of some buttons as the chosen one. */
export function press(buttons, chosen) {
  for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
}

/** Makes a group one stop for Tab, with the arrow keys moving inside it. Focus or a click chooses. */
export function roving(items, choose) {
  items.forEach((item, index) => {
    const take = () => {
      for (const other of items) other.tabIndex = other === item ? 0 : -1;
      choose(index);
    };
    item.tabIndex = index ? -1 : 0;
    item.addEventListener("focus", take);
    item.addEventListener("click", take); // Safari does not focus a clicked button
    item.addEventListener("keydown", (event) => {
      const ahead = getComputedStyle(item.parentNode).direction === "rtl" ? -1 : 1;
      const moves = { ArrowRight: ahead, ArrowLeft: -ahead, ArrowDown: 1, ArrowUp: -1, Home: -index, End: items.length - 1 - index };
      if (!(event.key in moves) || event.altKey || event.metaKey) return;
      event.preventDefault();
      items[index + moves[event.key]]?.focus();
    });
  });
}

/** Fills a menu with each direction of the models, and returns them and a function that gives the chosen one. */
export function wayMenu(select, models) {
  const ways = models.flatMap((model) =>
    model.directions.length ? model.directions.map(([from, to]) => ({ model, from, to })) : [{ model, to: model.writes }],
  );
  const label = ({ model, from, to }) => {
    if (!from || from.code === "und") return model.name;
    return `${from.name} → ${to.name}${models.length > 1 ? ` (${model.name})` : ""}`;
  };
  fill(select, ways.map((way) => h("option", { value: `${way.model.name}:${way.to.code}` }, label(way))));
  return { ways, chosen: () => ways[select.selectedIndex] };
}

export function lacking(part, kind) {
  fill(part, h("p.card", {}, `This part needs a ${kind}. Start the server with one: `, h("code", {}, "seq2seq serve --model DIR")));
}
