// A JupyterLab extension in the form that its bundler would give it, so that there is nothing to build.
(() => {
  const CPP = "text/x-c++src";
  let shared;

  function follow(notebook, cell) {
    const update = () => {
      const isKernel = /^\s*%%cuda_kernel\b/.test(cell.sharedModel.getSource());
      if (isKernel) cell.mimeType = CPP;
      else if (cell.mimeType === CPP) cell.mimeType = notebook.codeMimetype;
    };
    cell.contentChanged.connect(update);
    cell.mimeTypeChanged.connect(() => queueMicrotask(update)); // the notebook resets it once its kernel has started
    update();
  }

  function watch(panel) {
    const followed = new WeakSet();
    const scan = () => {
      for (const cell of panel.model.cells) {
        if (cell.type === "code" && !followed.has(cell)) {
          followed.add(cell);
          follow(panel.content, cell);
        }
      }
    };
    panel.model.cells.changed.connect(scan);
    scan();
  }

  (window._JUPYTERLAB ??= {}).kernellab = {
    init(scope) {
      shared = scope;
    },
    async get() {
      const { INotebookTracker } = (await Object.values(shared["@jupyterlab/notebook"])[0].get())();
      const plugin = {
        id: "kernellab:highlighting",
        autoStart: true,
        requires: [INotebookTracker],
        activate(app, notebooks) {
          notebooks.forEach(watch);
          notebooks.widgetAdded.connect((_, panel) => watch(panel));
        },
      };
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
