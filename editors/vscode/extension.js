// Starts `ptoasm lsp` and `ptoasm dap`, which do all the work.
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const settings = () => vscode.workspace.getConfiguration("ptoasm");
let client;

function activate(context) {
  client = new LanguageClient(
    "ptoasm",
    { command: settings().command, args: ["lsp"] },
    {
      documentSelector: [{ language: "pto" }, { language: "cpp", scheme: "file" }],
      initializationOptions: () => {
        const { arch, defines, include, arguments: values } = settings();
        return { arch, defines, include, arguments: values };
      },
    },
  );
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("ptoasm", {
      createDebugAdapterDescriptor: () => new vscode.DebugAdapterExecutable(settings().command, ["dap"]),
    }),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("ptoasm") && client.restart()),
  );
  return client.start();
}

module.exports = { activate, deactivate: () => client?.stop() };
