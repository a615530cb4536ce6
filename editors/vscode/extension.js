const { window, workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = (context) => {
  const command = workspace.getConfiguration("luma").get("lumac");
  const fileEvents = workspace.createFileSystemWatcher("**/*.luma");
  context.subscriptions.push(fileEvents);
  client = new LanguageClient(
    "luma",
    "Luma",
    { command, args: ["lsp"] },
    {
      documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "luma" })),
      synchronize: { fileEvents },
    },
  );
  return client.start().catch(() => {
    window.showErrorMessage(
      `Could not run "${command} lsp". Install Luma with its lsp extra, and put the path of lumac in the setting luma.lumac.`,
    );
  });
};

exports.deactivate = () => client?.stop();
