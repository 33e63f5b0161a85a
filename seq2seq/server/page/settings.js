// The controls for one decoding method. Every option, with its range and its help, comes from the server.
import { fill, flag, h, isPhone } from "./dom.js";

function label({ strategy, ...options }) {
  const settings = Object.entries(options).map(([name, value]) => `${flag(name)} ${value}`);
  return settings.length ? `${strategy}: ${settings.join(", ")}` : strategy;
}

/** Null for an empty field, or for one from a link that was cut short. */
function parsed(json) {
  try {
    return JSON.parse(json);
  } catch {
    return null;
  }
}

/**
 * `field` is a hidden input that holds the method as JSON, for the address. `shared` names the options that are
 * set elsewhere. `changed` is called whenever the method has changed.
 */
export function settings(catalogue, field, firstMethod, shared, changed) {
  let values;
  const rows = h("div.options");
  const presets = h("select", { onchange: takePreset },
    catalogue.methods.map((method) => h("option", {}, label(method))),
    h("option", { disabled: "" }, "your own"));
  const adder = h("select.adder", { "aria-label": "Add an option", onchange: () => add(adder.value) });
  const amateur = h("select", { "aria-label": "amateur", onchange: restrict });
  const amateurRow = h("label.option", {},
    h("span", {}, "amateur"), amateur, h("small", {}, "A weaker model to subtract, for contrastive decoding."));

  const offered = () => catalogue.options.filter((option) =>
    !shared.includes(option.name) && option.strategies.includes(values.strategy) && (amateur.value || !option.needs_amateur));

  function takePreset() {
    values = { ...catalogue.methods[presets.selectedIndex] };
    draw();
    edited();
  }

  function edited() {
    field.value = JSON.stringify({ ...values, amateur: amateur.value });
    namePreset();
    changed();
  }

  function namePreset() {
    const index = catalogue.methods.findIndex((method) => label(method) === label(values));
    presets.selectedIndex = index < 0 ? catalogue.methods.length : index;
  }

  /** Drops the options that no longer apply. */
  function prune() {
    const names = offered().map((option) => option.name);
    values = Object.fromEntries(Object.entries(values).filter(([name]) => names.includes(name)));
    draw();
  }

  function restrict() {
    prune();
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
    Object.assign(control, { value: values[name] ?? "", ariaLabel: flag(name) });
    control.addEventListener("change", () => {
      values[name] = control.value === "" ? null : choices.length ? control.value : control.valueAsNumber;
      if (!isStrategy) return edited();
      restrict();
      rows.querySelector("[aria-label=strategy]").focus();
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
    if (focused) rows.querySelector(`[aria-label=${flag(focused)}]`).focus();
  }

  return {
    element: h("div.settings", {}, h("label", {}, "Method", presets),
      h("details", { open: isPhone() ? null : "" }, h("summary", {}, "Options"), rows, amateurRow, adder)),
    request: () => ({ decoding: values, amateur: amateur.value || null }),
    /** Draws the method in `field`, for a model that can have these amateurs. */
    load(amateurs) {
      const { amateur: name, ...saved } = parsed(field.value) ?? catalogue.methods[firstMethod];
      fill(amateur, h("option", { value: "" }, "none"), amateurs.map((own) => h("option", { value: own }, own)));
      amateur.value = amateurs.includes(name) ? name : "";
      amateurRow.hidden = !amateurs.length;
      values = saved;
      prune();
      namePreset();
    },
  };
}
