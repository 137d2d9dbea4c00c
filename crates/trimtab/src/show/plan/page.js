const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const setOpen = (open) => all("details").forEach((fold) => (fold.open = open));
document.querySelector("#unfold").addEventListener("click", () => setOpen(true));
document.querySelector("#fold").addEventListener("click", () => setOpen(false));

document.querySelector("#search").addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const line of all(".line")) {
    line.classList.toggle("match", wanted !== "" && line.textContent.toLowerCase().includes(wanted));
  }
  const hasMatch = (element) => element.querySelector(".match") !== null;
  for (const part of all("section, article")) part.hidden = wanted !== "" && !hasMatch(part);
  for (const fold of all("details")) fold.open = hasMatch(fold.lastElementChild);
  document.querySelector("#matches").value = wanted && `Matching lines: ${all(".match").length}`;
});
