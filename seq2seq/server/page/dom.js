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
  return `${(100 * p).toFixed(p > 0 && p < 0.0995 ? 1 : 0)}%`;
}

export const signed = (number, digits = 2) => number.toFixed(digits).replace("-", "−");
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const sureness = (p) => (p >= 0.6 ? "sure" : p >= 0.25 ? "fair" : "unsure");
export const written = (script) => ({ lang: script.code, dir: script.direction });
export const meter = (share) => h("span.meter", { "--share": Math.max(0, share) });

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

export async function call(route, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${route}`, body && post).catch(() => {
    throw new Error("The server does not answer. Check that it is still running.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The server failed with status ${response.status}.`);
  return answer;
}

/** Calls a route for one part of the page. `show` gets the latest call's answer, or null if it was refused. */
export function caller(part, route, show) {
  let latest = 0;
  return async (body) => {
    const turn = ++latest;
    part.setAttribute("aria-busy", true);
    const answer = await call(route, body).catch((error) => error);
    if (turn !== latest) return;
    const failed = answer instanceof Error;
    part.setAttribute("aria-busy", false);
    fill(part.querySelector(".error"), failed && answer.message);
    show(failed ? null : answer, body);
  };
}

export function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

/** Fills a menu with each direction of the models, and returns a function that gives the chosen one. */
export function wayMenu(select, models) {
  const ways = models.flatMap((model) =>
    model.directions.length ? model.directions.map(([from, to]) => ({ model, from, to })) : [{ model, to: model.writes }],
  );
  const label = ({ model, from, to }) => {
    if (!from || from.code === "und") return model.name;
    return `${from.name} → ${to.name}${models.length > 1 ? ` (${model.name})` : ""}`;
  };
  fill(select, ways.map((way) => h("option", {}, label(way))));
  return { ways, chosen: () => ways[select.selectedIndex] };
}

export function lacking(part, kind) {
  fill(part, h("p.card", {}, `This part needs a ${kind}. Start the server with one: `, h("code", {}, "seq2seq serve --model DIR")));
}
