// The map of supernodes. report/atlas.py ranks its lists, and the address after # holds its state.
// Text from the run only ever enters the page as text nodes.
"use strict";
(async () => {
  const NODE = 154, GAP = 50, ROW = 28, TOP = 34, MARGIN = 12;
  const byId = (id) => document.getElementById(id);
  const bytes = Uint8Array.from(atob(byId("atlas").textContent), (character) => character.charCodeAt(0));
  const atlas = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  let run, measure, chosen;

  for (const own of atlas.runs) {
    Object.assign(own, { nodes: new Map(), hits: new Map(own.hits), forms: new Map(own.forms) });
    own.layers.forEach((layer, column) => layer.nodes.forEach((node, index) => {
      const id = `${layer.index}/${index}`;
      own.nodes.set(id, Object.assign(node, { id, column, index, layer: layer.index }));
    }));
  }

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }
  const tokens = (node) => node.tokens.map((token) => make("span", { className: "token" }, token.replace(/^ /, "␣")));
  const counted = (number, thing) => `${number} ${thing}${number === 1 ? "" : "s"}`;
  const name = (node) => `Supernode ${node.id}, ${counted(node.size, "feature")}`
    + ("stability" in node ? `, stability ${node.stability.toFixed(2)}` : "");
  const left = (column) => MARGIN + column * (NODE + GAP);

  // Strongest first. `other` is missing where the page does not hold that supernode.
  const linksOf = (node, way) => (node[`${measure?.name} ${way}`] ?? []).map(([layer, index, value, edges, excites], place) => (
    { node, id: `${layer}/${index}`, other: run.nodes.get(`${layer}/${index}`), value, edges, excites, place }));

  // The chosen node's links, and from each of them onward the first link of every list.
  function litLinks(node, way, most) {
    const own = linksOf(node, way).slice(0, most).filter((link) => link.other);
    return own.flatMap((link) => [link, ...litLinks(link.other, way, 1)]);
  }

  function matches() {
    const found = new Map(), words = new Set(byId("search").value.toLowerCase().split(/\s+/));
    for (const hits of [...words].flatMap((word) => run.forms.get(word) ?? []).map((term) => run.hits.get(term))) {
      for (let n = 0; n < hits.length; n += 3) {
        const node = run.nodes.get(`${hits[n]}/${hits[n + 1]}`);
        found.set(node, (found.get(node) ?? 0) + hits[n + 2]);
      }
    }
    return found;
  }

  // Each column has the nodes that are lit or found, and then the largest. At rest, each sits near its first link.
  function seats(lit, found) {
    const rows = new Map(), weight = (node) => (lit.has(node) ? Number.MAX_VALUE : found.get(node) ?? 0);
    for (const layer of run.layers) {
      const shown = [...layer.nodes].sort((a, b) => weight(b) - weight(a)).slice(0, atlas.rows), free = [...shown.keys()];
      for (const node of shown) {
        const wanted = lit.size || found.size ? 0 : linksOf(node, "up").map((link) => rows.get(link.other)).find((row) => row >= 0) ?? 0;
        free.sort((a, b) => Math.abs(a - wanted) - Math.abs(b - wanted) || a - b);
        rows.set(node, free.shift());
      }
    }
    return rows;
  }

  function curve(link, rows) {
    const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
    const ends = [link.node, link.other].sort((a, b) => a.column - b.column);
    const [from, to] = ends.map((node) => TOP + 12 + ROW * rows.get(node)), x = left(ends[1].column);
    const start = left(ends[0].column) + NODE, lane = to + (x - start > GAP ? ROW / 2 : 0); // Between the boxes that it skips.
    const bend = (x0, y0, y1) => `C${x0 + GAP / 2} ${y0} ${x0 + GAP / 2} ${y1} ${x0 + GAP} ${y1}`;
    path.setAttribute("d", `M${start} ${from}${bend(start, from, lane)}${lane === to ? "" : `H${x - GAP}${bend(x - GAP, lane, to)}`}`);
    path.setAttribute("stroke-width", 2.4 - 0.5 * link.place);
    path.setAttribute("class", `${link.excites ? "" : "negative"} ${chosen ? "lit" : ""}`);
    return path;
  }

  function hint(node, button) {
    const tip = byId("tip"), box = button.getBoundingClientRect();
    tip.replaceChildren(make("div", {}, name(node)), ...tokens(node));
    tip.hidden = false;
    tip.style.left = `${Math.max(4, Math.min(box.left, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${box.bottom + tip.offsetHeight + 8 < innerHeight ? box.bottom + 4 : box.top - tip.offsetHeight - 4}px`;
  }

  function goTo(column) {
    byId("scroller").scrollLeft = left(column) + NODE / 2 - byId("scroller").clientWidth / 2;
  }

  function choose(node, click) {
    if (click.detail > 1) return; // A choice moves the boxes, so the second click of a double click lands on another.
    remember("pushState", node);
    document.querySelector(".node.chosen").focus({ preventScroll: true });
    byId("details").scrollIntoView({ block: innerWidth > 760 ? "nearest" : "start" });
  }

  function describe(node) {
    const examples = node.examples.map(([feature, before, token, after]) => make("p", { className: "example" },
      make("span", { className: "aside" }, `${node.layer}/${feature} `), before, make("mark", {}, token), after));
    const list = (title, way) => (linksOf(node, way).length ? [make("div", { className: "links" }, make("h3", {}, title),
      ...linksOf(node, way).map((link) => make("button", { disabled: !link.other, onclick: (click) => choose(link.other, click) },
        make("span", { className: "aside" }, `${link.id} `), link.other?.label ?? "", make("span", { className: "aside" },
          ` (${link.excites ? "excites" : "inhibits"}, ${measure.name} ${link.value}, ${counted(link.edges, "edge")})`))),
      make("details", {}, make("summary", {}, "In Cypher"),
        make("pre", {}, measure.cypher[way].replace("$node", `layer: ${node.layer}, index: ${node.index}`))))] : []);
    return [
      make("div", {}, make("h3", {}, `${name(node)}: ${node.label}`), ...tokens(node), ...examples),
      make("div", {}, ...list("From earlier layers", "up"), ...list("To later layers", "down")),
    ];
  }

  function draw() {
    const found = matches(), links = chosen ? ["up", "down"].flatMap((way) => litLinks(chosen, way)) : [];
    const lit = new Set(chosen ? [chosen, ...links.map((link) => link.other)] : []), rows = seats(lit, found);
    const picture = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    const width = left(run.layers.length) - GAP + MARGIN, height = TOP + ROW * Math.max(1, ...[...rows.values()].map((row) => row + 1)) + 6;
    picture.setAttribute("width", width);
    picture.setAttribute("height", height);
    for (const node of chosen ? [] : rows.keys()) {
      links.push(...linksOf(node, "up").filter((link) => rows.has(link.other)
        && (!found.size || (found.has(node) && found.has(link.other)))).slice(0, 2));
    }
    picture.append(...links.map((link) => curve(link, rows)));
    const at = (element, column, top) => {
      Object.assign(element.style, { left: `${left(column)}px`, width: `${NODE}px`, top: `${top}px` });
      return element;
    };
    const headings = run.layers.map((layer, column) => at(make("div", { className: "heading" },
      make("b", {}, `layer ${layer.index}`), make("span", { className: "aside" }, ` (${layer.total})`)), column, 6));
    const buttons = [...rows].map(([node, row]) => {
      const state = node === chosen ? "chosen" : lit.has(node) ? "lit" : found.has(node) ? "found" : chosen || found.size ? "dim" : "";
      const button = make("button", { className: `node ${state}`, value: node.id, onclick: (click) => choose(node, click) }, node.label);
      button.onmouseenter = button.onfocus = () => node === chosen || hint(node, button);
      button.onmouseleave = button.onblur = () => { byId("tip").hidden = true; };
      return at(button, node.column, TOP + ROW * row);
    });
    Object.assign(byId("map").style, { width: `${width}px`, height: `${height}px` });
    byId("map").replaceChildren(picture, ...headings, ...buttons);
    byId("jumps").replaceChildren(...run.layers.map((layer, column) => make("button", {
      className: layer.nodes.some((node) => found.has(node)) ? "found" : "", onclick: () => goTo(column), title: `Go to layer ${layer.index}`,
    }, layer.index)));
    byId("jumps").hidden = width <= byId("scroller").clientWidth;
    const total = run.layers.reduce((sum, layer) => sum + layer.total, 0);
    const among = `${run.nodes.size < total ? `the ${run.nodes.size.toLocaleString("en")} largest of ` : ""}${total.toLocaleString("en")}`;
    byId("status").textContent = byId("search").value.trim()
      ? `${found.size} of ${among} supernodes match.`
      : `Each layer shows its largest supernodes, up to ${atlas.rows}. Search looks in ${among}.`;
    byId("tip").hidden = true;
    byId("details").hidden = !chosen;
    byId("details").replaceChildren(...(chosen ? describe(chosen) : []));
    const first = chosen ?? [...found.keys()].sort((a, b) => found.get(b) - found.get(a))[0];
    if (first) goTo(first.column);
  }

  function restore() {
    const state = new URLSearchParams(location.hash.slice(1));
    if (run && location.hash && !state.has("run")) return; // A link to a section leaves the map as it is.
    run = atlas.runs.find((own) => own.name === state.get("run")) ?? atlas.runs[0];
    measure = run.measures.find((own) => own.name === state.get("measure")) ?? run.measures[0];
    chosen = run.nodes.get(state.get("node"));
    byId("measure").replaceChildren(...run.measures.map((own) => make("option", { value: own.name }, `${own.name}: ${own.meaning}`)));
    byId("measure").parentNode.hidden = !measure;
    Object.entries({ run: run.name, measure: measure?.name, search: state.get("search") }).forEach(([id, value]) => {
      if (byId(id).value !== (value ?? "")) byId(id).value = value ?? "";
    });
    draw();
  }

  function remember(how, node) {
    const state = [...["run", "measure", "search"].map((id) => [id, byId(id).value]), ["node", node?.id]];
    history[how](null, "", `#${new URLSearchParams(state.filter(([, value]) => value))}`);
    restore();
  }

  byId("run").append(...atlas.runs.map((own) => make("option", {}, own.name)));
  byId("run").onchange = () => remember("pushState");
  byId("measure").onchange = () => remember("pushState", chosen);
  byId("search").oninput = () => remember(chosen ? "pushState" : "replaceState");
  byId("clear").onclick = () => { byId("search").value = ""; remember("pushState"); };
  addEventListener("popstate", restore);
  restore();
  if (location.hash.startsWith("#run=")) byId("map-section").scrollIntoView();
})();
