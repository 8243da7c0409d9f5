// The script of the inspection page. inspection.html defines `clipRows`, `animations`, `findings` and `topology`.
const CLIPS_PER_PAGE = 12;
const CANVAS_PIXELS = 256;

const clips = clipRows.map(([name, gloss, split, signer, animationIndex]) => (
  { name, gloss, split, signer, animation: animations[animationIndex] }
));
const normalizeSearchText = text => text.normalize("NFKC").toLowerCase().replaceAll("\\", "/");
const formatPercent = fraction => `${100 * fraction}%`;

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Appends a skeleton player, and a timeline that shows the sign's span and the playhead.
function appendPlayer(figure, animation) {
  const { signSpan, frameCount } = animation;
  const canvas = appendElement(figure, "canvas", { width: CANVAS_PIXELS, height: CANVAS_PIXELS });
  const timeline = appendElement(figure, "div", { className: "timeline" });
  const [start, end] = signSpan ? [signSpan[0] / frameCount, (signSpan[1] + 1) / frameCount] : [0, 0];
  const spanMarker = appendElement(timeline, "i", { className: "sign-span" });
  Object.assign(spanMarker.style, { left: formatPercent(start), width: formatPercent(end - start) });
  const playhead = appendElement(timeline, "i", { className: "playhead" });
  const player = playSkeleton(canvas, animation, topology);
  requestAnimationFrame(function updatePlayhead() {
    const position = player.currentTime / player.duration;
    playhead.style.left = formatPercent(position);
    canvas.classList.toggle("outside-span", Boolean(signSpan) && (position < start || position > end));
    if (canvas.isConnected) requestAnimationFrame(updatePlayhead);
  });
}

function describeSpan(animation) {
  if (!animation) return "left out of this page";
  const { signSpan, frameCount } = animation;
  return signSpan ? `sign: frames ${signSpan[0]} to ${signSpan[1]} of ${frameCount}` : "no sign found";
}

function appendClip(parent, { name, gloss, split, signer, animation }) {
  const figure = appendElement(parent, "figure", { title: name });
  if (animation) appendPlayer(figure, animation);
  const caption = appendElement(figure, "figcaption");
  appendElement(caption, "b", { textContent: gloss || "(unlabelled)", dir: "auto" });
  const shortPath = name.split(/[\\/]/).slice(-2).join("/");
  const splitAndSigner = [split, signer && `signer ${signer}`].filter(Boolean).join(" · ");
  for (const textContent of [shortPath, splitAndSigner, describeSpan(animation)]) {
    appendElement(caption, "small", { textContent });
  }
}

// Packs groups of clips into pages of at most CLIPS_PER_PAGE. A larger group continues on the following pages.
function paginateGroups(groups) {
  const pages = [];
  let freeSlotCount = 0;
  for (const group of groups) {
    for (let start = 0; start < group.length; start += CLIPS_PER_PAGE) {
      const chunk = group.slice(start, start + CLIPS_PER_PAGE);
      if (chunk.length > freeSlotCount) {
        pages.push([]);
        freeSlotCount = CLIPS_PER_PAGE;
      }
      pages.at(-1).push(chunk);
      freeSlotCount -= chunk.length;
    }
  }
  return pages;
}

// Replaces the content of `parent` with page `pageIndex` of `pages`, below its navigation and `description`.
function renderPage(parent, pages, description, pageIndex = 0) {
  parent.replaceChildren();
  const toolbar = appendElement(parent, "p");
  const grid = appendElement(parent, "div", { className: "groups" });
  if (pages.length > 1) {
    const targets = [["Previous", pageIndex - 1], ["Next", pageIndex + 1]];
    for (const [buttonIndex, [textContent, targetIndex]] of targets.entries()) {
      const onclick = () => {
        renderPage(parent, pages, description, targetIndex);
        parent.querySelectorAll("button")[buttonIndex].focus();
      };
      appendElement(toolbar, "button", { textContent, disabled: !pages[targetIndex], onclick }).after(" ");
    }
    toolbar.append(`Page ${pageIndex + 1} of ${pages.length}. `);
  }
  toolbar.append(description);
  for (const chunk of pages[pageIndex] ?? []) {
    const groupElement = appendElement(grid, "div", { className: "group" });
    for (const clip of chunk) appendClip(groupElement, clip);
  }
}

// Returns the number of `listedClips`, and how many of them have no animation in this page.
function describeClipCount(listedClips) {
  const total = `${listedClips.length} ${listedClips.length > 1 ? "clips" : "clip"}.`;
  const omittedCount = listedClips.filter(clip => !clip.animation).length;
  if (!omittedCount) return total;
  const remedy = "To play those, inspect a manifest that lists only them.";
  return `${total} ${omittedCount} of them are left out, to keep this page small. ${remedy}`;
}

// Shows the clips whose gloss equals `text`. If there are none, shows those whose gloss or name contains it.
function searchClips(text) {
  const query = normalizeSearchText(text.trim());
  const exactMatches = clips.filter(clip => query && normalizeSearchText(clip.gloss) === query);
  const containsQuery = clip => normalizeSearchText(`${clip.gloss}\n${clip.name}`).includes(query);
  const matches = exactMatches.length ? exactMatches : clips.filter(containsQuery);
  const description = matches.length ? describeClipCount(matches) : "No clip has that gloss or file name.";
  const groups = matches.toSorted((first, second) => !first.animation - !second.animation).map(clip => [clip]);
  renderPage(document.getElementById("results"), paginateGroups(groups), description);
}

document.querySelectorAll(".finding").forEach((details, index) => {
  const groups = findings[index].map(rows => rows.map(row => clips[row]));
  const body = details.lastElementChild;
  details.ontoggle = () => {
    if (details.open) renderPage(body, paginateGroups(groups), describeClipCount(groups.flat()));
    else body.replaceChildren();
  };
});
const searchInput = document.getElementById("search");
searchInput.oninput = () => searchClips(searchInput.value);
searchClips(searchInput.value);
