// Keeps the page current. The server sends it whole, and only the nodes that differ are changed, so
// that selections and open folds stay as the reader left them. `keepingPlace` sees to scrolling and the focus.

const SILENCE = 15000;
const LABELS = { connecting: "Connecting", live: "Live", stale: "Out of date", offline: "Disconnected" };
const $ = (selector) => document.querySelector(selector);

// The token moves from the address to the browser's storage, which no other port can read.
const token = new URLSearchParams(location.search).get("token");
try {
  localStorage.setItem("token", token);
  const address = new URL(location);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
} catch {
  // With no storage it stays in the address, so that a reload works.
}

function withToken(href) {
  const address = new URL(href);
  address.searchParams.set("token", token);
  return address;
}

const AGES = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

function showAges(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const seconds = (Date.now() - date) / 1000;
    const [unit, length] = AGES.find(([, length]) => seconds >= length) ?? [];
    const age = unit ? relative.format(-Math.floor(seconds / length), unit) : "just now";
    if (time.textContent !== age) time.textContent = age;
    time.title = date.toLocaleString();
  }
}

function morph(old, wanted) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // These two are the reader's: a fold that is open, and what has been given the focus.
    if (!["open", "tabindex"].includes(name) && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const children = [...wanted.childNodes];
  const ids = new Set(children.map((child) => child.id));
  const byId = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (ids.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of children) {
    const isAlike = next && !next.id && next.nodeName === child.nodeName;
    const same = child.id ? byId.get(child.id) : isAlike && next;
    byId.delete(child.id);
    if (same && same === next) next = next.nextSibling;
    else old.insertBefore(same || child, next);
    if (same) morph(same, child);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

const FOCUSABLE = "a, button, input, select, summary, [tabindex]";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const topOf = (element) => element.getBoundingClientRect().top;

function isInView(element) {
  const { top, bottom, height } = element.getBoundingClientRect();
  return height > 0 && bottom > $(".top").offsetHeight && top < innerHeight;
}

// Notes what the reader is looking at. Returns a function that says how far that has moved since.
function noteView() {
  const note = (elements) => elements.filter(isInView).map((element) => [element.id, topOf(element)]);
  const pods = $("#pods");
  const opened = note(pods ? [pods.previousElementSibling, ...all(".pod"), pods] : []);
  // At the very top, what is new should push the rest down.
  const others = note(scrollY > 0 ? all("main [id]").filter((element) => !element.querySelector("[id]")) : []);
  const shifts = (noted) =>
    noted.flatMap(([id, top]) => (document.getElementById(id) ? topOf(document.getElementById(id)) - top : []));
  return () => {
    // An open workload is followed wherever it goes. Otherwise the view stays with most of what is in it.
    const sorted = shifts(others).sort((a, b) => a - b);
    return shifts(opened)[0] ?? sorted[sorted.length >> 1] ?? 0;
  };
}

// Returns a function that gives the focus back. A node loses it when it moves, or is replaced by its like.
function noteFocus() {
  const focused = document.activeElement;
  const holder = focused.closest("#app [id]");
  const nth = holder ? all(FOCUSABLE, holder).indexOf(focused) : -1;
  return () => {
    if (!holder || focused === document.activeElement) return;
    const now = document.getElementById(holder.id);
    const like = now && (nth < 0 ? now : all(FOCUSABLE, now)[nth]);
    const isLike = like?.nodeName === focused.nodeName && (nth < 0 || like.textContent === focused.textContent);
    focus(focused.isConnected ? focused : isLike ? like : (now ?? $("#main")));
  };
}

function focus(element) {
  if (!element.matches(FOCUSABLE)) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// Browsers differ in whether they hold the view still, so the style turns that off, and this does it.
function keepingPlace(change) {
  const [shift, refocus] = [noteView(), noteFocus()];
  const boxes = all(".log, .graph").map((box) => [box, box.scrollLeft, box.scrollTop]);
  change();
  for (const [box, left, top] of boxes) box.scrollTo(left, top);
  scrollBy(0, shift());
  refocus();
}

let source, watchdog;
// What to do once the page of a new address is there.
let onArrival;

function setLink(state) {
  document.documentElement.dataset.link = state;
  if ($("#link").textContent !== LABELS[state]) $("#link").textContent = LABELS[state];
  if (state !== "connecting") $("#offline").hidden = state !== "offline";
}

function show(html) {
  const wanted = new DOMParser().parseFromString(html, "text/html").querySelector("#app");
  showAges(wanted);
  keepingPlace(() => {
    morph($("#app"), wanted);
    setLink("outage" in wanted.dataset ? "stale" : "live");
  });
  document.title = wanted.dataset.title;
  onArrival?.();
  onArrival = undefined;
}

// What the reader has typed or chosen no longer follows the attributes.
function resetFilters() {
  for (const field of all("#filters [name]")) {
    field.value = field.selectedOptions ? (field.querySelector("[selected]")?.value ?? "") : field.defaultValue;
  }
}

// Brings what the address points at into view, and gives it the focus.
function showTarget() {
  const target = location.hash && document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!target) return;
  focus(target);
  const room = innerHeight - topOf(target);
  if (topOf(target) < $(".top").offsetHeight || room < Math.min(target.offsetHeight, innerHeight / 3)) target.scrollIntoView();
}

function expectNews(within, then) {
  clearTimeout(watchdog);
  watchdog = setTimeout(then, within);
}

function disconnect() {
  source?.close();
  clearTimeout(watchdog);
}

function connect() {
  const lose = () => {
    disconnect();
    keepingPlace(() => setLink("offline"));
    expectNews(2000, connect);
  };
  disconnect();
  source = new EventSource(withToken(location.href));
  source.onerror = lose;
  source.onmessage = ({ data }) => (show(JSON.parse(data)), expectNews(SILENCE, lose));
  source.addEventListener("beat", () => expectNews(SILENCE, lose));
  expectNews(SILENCE, lose);
}

// Another view of the same page. It comes through the stream, so the reader keeps their place.
function go(address, how, then) {
  history.replaceState({ scrollY }, "");
  history[how](null, "", address);
  onArrival = then;
  connect();
}

function follow(link) {
  const view = (address) => new URL(address).searchParams.get("view");
  const isOtherTab = view(link.href) !== view(location.href);
  go(link.href, "pushState", () => {
    resetFilters();
    if (isOtherTab) scrollTo(0, 0);
    showTarget();
  });
}

// A choice is a step that Back undoes. A letter is not.
function filter(field) {
  const chosen = new URLSearchParams([...new FormData(field.closest("form"))].filter(([, value]) => value));
  go(location.pathname + (chosen.size ? `?${chosen}` : ""), field.matches("select") ? "pushState" : "replaceState");
}

let typing;
document.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => filter(target), 120);
});
document.addEventListener("submit", (event) => (event.preventDefault(), filter(event.target)));
addEventListener("popstate", ({ state }) => {
  clearTimeout(typing);
  onArrival = () => (resetFilters(), state ? scrollTo(0, state.scrollY) : showTarget());
  connect();
});

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[href^='/']");
  const button = event.target.closest("button");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    if (link.pathname === location.pathname) follow(link);
    else location.assign(withToken(link.href));
  } else if (button?.id === "unfold") {
    const folds = all("#review details");
    const open = folds.some((fold) => !fold.open);
    folds.forEach((fold) => (fold.open = open));
  } else if (button?.classList.contains("copy")) {
    getSelection().selectAllChildren(button.previousElementSibling);
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && $("#q") && !event.target.matches("input, select")) {
    event.preventDefault();
    $("#q").focus();
  }
});

// A browser opens only six connections to one server, so a hidden tab gives up its own.
function followVisibility() {
  setLink("connecting");
  if (!document.hidden) return connect();
  disconnect();
  document.title = document.title.replace(/^[✕◐◆?✓] /, "");
}
document.addEventListener("visibilitychange", followVisibility);

showAges(document);
showTarget();
setInterval(showAges, 20000, document);
followVisibility();
