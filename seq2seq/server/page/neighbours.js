// Neighbours: the rows of E that lie nearest to a word's.
import { addressed } from "./address.js";
import { directionOf, fill, h, meter, piece, signed } from "./dom.js";
import { caller } from "./server.js";

export function startNeighbours(part, catalogue) {
  const { elements } = part.querySelector("form");
  const { model, word, token: picked } = elements;
  fill(model, catalogue.models.map(({ name }) => h("option", { value: name }, name)));

  const { submit, update } = addressed(part, caller({
    place: part,
    controls: () => elements,
    route: "neighbours",
    request: () => ({ model: model.value, count: 16, word: picked.value || word.value, as_token: Boolean(picked.value) }),
    show: (answer, asked) => fill(part.querySelector(".result"), answer && card(answer, asked.word)),
  }));
  part.querySelector("form").addEventListener("input", () => (picked.value = ""));
  model.addEventListener("change", update);

  function visit(token) {
    [picked.value, word.value] = [token, token.replace("▁", "") || token];
    part.querySelector("form button").focus(); // the picked button is about to go
    submit();
  }

  const card = ({ tokens, neighbours }, text) => h("div.card", {},
    h("h2", {}, "Nearest to ",
      h("bdi", { dir: directionOf(text) }, tokens.map((token, i) => [i > 0 && " + ", piece(token)]))),
    h("p.hint", {},
      tokens.length > 1 && "This word has no row of its own, so the mean of its tokens' rows stands for it. ",
      "By cosine, where 1 is the same direction. ▁ marks the start of a word. Pick a token to go on from it."),
    h("div.near", {}, neighbours.map(({ token, similarity }) =>
      h("button.row", { onclick: () => visit(token) }, piece(token), meter(similarity), h("span.figure", {}, signed(similarity))))));
}
