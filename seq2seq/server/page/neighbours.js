// Neighbours: the rows of E that lie nearest to a word's.
import { caller, fill, h, meter, onSubmit, piece, signed } from "./dom.js";

export function startNeighbours(part, catalogue) {
  const form = part.querySelector("form");
  const { model, word } = form.elements;
  fill(model, catalogue.models.map(({ name }) => h("option", {}, name)));

  const ask = caller(part, "neighbours", (answer) => fill(part.querySelector(".result"), answer && card(answer)));
  const find = (what) => ask({ model: catalogue.models[model.selectedIndex].name, count: 16, ...what });
  onSubmit(form, () => find({ word: word.value }));

  function visit(token) {
    word.value = token.replace("▁", "");
    form.querySelector("button").focus(); // the picked button is about to go
    find({ word: token, as_token: true });
  }

  const card = ({ tokens, neighbours }) => h("div.card", {},
    h("h2", {}, "Nearest to ", tokens.map((token, i) => [i > 0 && " + ", piece(token)])),
    h("p.hint", {},
      tokens.length > 1 && "This word has no row of its own, so the mean of its tokens' rows stands for it. ",
      "By cosine, where 1 is the same direction. ▁ marks the start of a word. Pick a token to go on from it."),
    h("div.near", {}, neighbours.map(({ token, similarity }) =>
      h("button.row", { onclick: () => visit(token) }, piece(token), meter(similarity), h("span.figure", {}, signed(similarity))))));
}
