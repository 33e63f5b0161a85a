// The controls for one decoding method. Every option, with its range and its help, comes from the server.
import { fill, h } from "./dom.js";

export const flag = (name) => name.replaceAll("_", "-");

function label({ strategy, ...options }) {
  const settings = Object.entries(options).map(([name, value]) => `${flag(name)} ${value}`);
  return settings.length ? `${strategy}: ${settings.join(", ")}` : strategy;
}

/** `shared` names the options that are set elsewhere. `changed` is called whenever the method has changed. */
export function settings(catalogue, firstMethod, shared, changed) {
  let values = { ...catalogue.methods[firstMethod] };
  const rows = h("div.options");
  const presets = h("select", { name: "method", onchange: takePreset },
    catalogue.methods.map((method) => h("option", {}, label(method))),
    h("option", { disabled: "" }, "your own"));
  const adder = h("select", { "aria-label": "Add an option", onchange: () => add(adder.value) });
  const amateur = h("select", { name: "amateur", onchange: restrict });
  const amateurRow = h("label.option", {},
    h("span", {}, "amateur"), amateur, h("small", {}, "A weaker model to subtract, for contrastive decoding."));
  presets.selectedIndex = firstMethod;

  const offered = () => catalogue.options.filter((option) =>
    !shared.includes(option.name) && option.strategies.includes(values.strategy) && (amateur.value || !option.needs_amateur));

  function takePreset() {
    values = { ...catalogue.methods[presets.selectedIndex] };
    draw();
    changed();
  }

  function edited() {
    presets.selectedIndex = catalogue.methods.length;
    changed();
  }

  /** Drops the options that no longer apply. */
  function restrict() {
    const names = offered().map((option) => option.name);
    values = Object.fromEntries(Object.entries(values).filter(([name]) => names.includes(name)));
    draw();
    edited();
  }

  function add(name) {
    values[name] = null;
    draw(name);
  }

  function remove(name) {
    delete values[name];
    draw();
    adder.focus();
    edited();
  }

  function row({ name, help, type, enum: choices = [], range: [min, max] }) {
    const isStrategy = name === "strategy";
    const control = choices.length
      ? h("select", {}, !isStrategy && h("option"), choices.map((choice) => h("option", {}, choice)))
      : h("input", { type: "number", min, max, step: type === "integer" ? 1 : "any" });
    Object.assign(control, { name, value: values[name] ?? "", ariaLabel: flag(name) });
    control.addEventListener("change", () => {
      values[name] = control.value === "" ? null : choices.length ? control.value : control.valueAsNumber;
      if (!isStrategy) return edited();
      restrict();
      rows.querySelector("[name=strategy]").focus();
    });
    return h("div.option", {}, h("span", {}, flag(name)), control,
      !isStrategy && h("button.link", { type: "button", "aria-label": `Remove ${flag(name)}`, onclick: () => remove(name) }, "✕"),
      !isStrategy && h("small", {}, help));
  }

  function draw(focused) {
    const unset = offered().filter((option) => !(option.name in values));
    fill(rows, offered().filter((option) => option.name in values).map(row));
    fill(adder, h("option", { value: "" }, "Add an option…"),
      unset.map(({ name, help }) => h("option", { value: name, title: help }, flag(name))));
    if (focused) rows.querySelector(`[name=${focused}]`).focus();
  }

  return {
    element: h("div.settings", {}, h("label", {}, "Method", presets), rows, amateurRow, adder),
    request: () => ({ decoding: values, amateur: amateur.value || null }),
    offerAmateurs(names) {
      fill(amateur, h("option", { value: "" }, "none"), names.map((name) => h("option", {}, name)));
      amateurRow.hidden = !names.length;
      for (const option of catalogue.options) if (option.needs_amateur) delete values[option.name];
      draw();
    },
  };
}
