for (const scene of document.querySelectorAll(".scene")) {
  const { first, views } = JSON.parse(scene.querySelector("script").textContent);
  let current;

  const show = (place) => {
    current = (place + views.length) % views.length;
    const { view, source, split, pictures } = views[current];
    scene.querySelector("output").textContent = `View ${view} · ${source} · ${split}`;
    scene.querySelectorAll(".panels figure").forEach((panel, index) => {
      panel.hidden = !pictures[index];
      if (pictures[index]) panel.querySelector("img").src = pictures[index];
    });
    scene.querySelector(".camera.current")?.classList.remove("current");
    const camera = scene.querySelector(`[data-view="${view}"]`);
    camera?.classList.add("current");
    // SVG draws in document order, and the chosen camera must lie on top.
    camera?.parentNode.append(camera);
  };
  const showView = (view) => show(views.findIndex((entry) => entry.view === view));

  scene.addEventListener("click", ({ target }) => {
    if (target.dataset.view) showView(Number(target.dataset.view));
    if (target.dataset.step) show(current + Number(target.dataset.step));
  });
  showView(first);
}
