// The address holds the part on show and its form, as #part?name=value, so Back, reload and links all work.

export const address = (id, fields) => `#${id}?${new URLSearchParams(fields)}`;

/**
 * Ties a part's form to the address. `run` shows the form's results, and `refresh` redraws what
 * depends on its fields. The part's own address is kept in its `data-address`, for its tab.
 */
export function addressed(part, run, refresh = () => {}) {
  const form = part.querySelector("form");
  const hasRun = () => Boolean(part.dataset.address?.includes("?"));

  /** Puts the form in the address, as a new entry of the history or in place of the last. */
  function save(how = "replaceState") {
    part.dataset.address = address(part.id, new FormData(form));
    if (!part.hidden && location.hash !== part.dataset.address) history[how](null, "", part.dataset.address);
  }

  function submit(how = "pushState") {
    part.classList.remove("unasked");
    run();
    save(how);
  }

  part.addEventListener("open", () => {
    if (part.dataset.address === location.hash && !hasRun()) return; // keeps what has been typed so far
    part.dataset.address = location.hash;
    form.reset();
    for (const [name, value] of new URLSearchParams(location.hash.split("?")[1])) {
      const control = form.elements.namedItem(name);
      if (control) control.value = value;
    }
    refresh();
    part.classList.toggle("unasked", !hasRun());
    if (hasRun()) run();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return { save, submit, update: () => hasRun() && submit() };
}
