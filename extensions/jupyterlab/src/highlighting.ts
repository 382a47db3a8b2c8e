// Highlights `%%qdmlir`, `%%qdllvm` and `%%qdptx` cells, which JupyterLab takes for Python, with the viewer's own table.

import { LanguageSupport, StreamLanguage } from "@codemirror/language";
import { Compartment, EditorState, type Extension, Prec } from "@codemirror/state";
import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { EditorExtensionRegistry, IEditorExtensionRegistry, IEditorLanguageRegistry } from "@jupyterlab/codemirror";

import { tokens } from "../../../qdlab/views/viewer/grammars.js";

/** CodeMirror's names for the kinds of token, chosen among those that JupyterLab's themes colour. */
const STYLES: Record<string, string> = {
  comment: "comment",
  string: "string",
  number: "number",
  keyword: "keyword",
  operation: "keyword",
  name: "propertyName",
  type: "meta",
};

function language(name: string, comment: string): StreamLanguage<unknown> {
  return StreamLanguage.define<{ rest: ReturnType<typeof tokens> }>({
    name,
    languageData: { commentTokens: { line: comment } },
    startState: () => ({ rest: [] }),
    token(stream, state) {
      if (stream.sol())
        state.rest = stream.match("%%", false) ? [["comment", stream.string]] : tokens(name, stream.string);
      const [kind, text] = state.rest.shift() ?? [null, stream.string];
      stream.pos = Math.min(stream.pos + text.length, stream.string.length);
      return kind && STYLES[kind];
    },
  });
}

const LANGUAGES = [
  { magic: "%%qdmlir", name: "MLIR", suffix: "mlir", language: language("mlir", "//") },
  { magic: "%%qdllvm", name: "LLVM IR", suffix: "ll", language: language("llvm", ";") },
  { magic: "%%qdptx", name: "PTX", suffix: "ptx", language: language("ptx", "//") },
];
const NO_OVERRIDE: Extension = [];

function languageOf(source: string): Extension {
  const first = source.trimStart().split(/\s/, 1)[0];
  return LANGUAGES.find(({ magic }) => magic === first)?.language ?? NO_OVERRIDE;
}

function byMagic(source: string): Extension {
  const override = new Compartment();
  const follow = EditorState.transactionExtender.of(({ docChanged, newDoc, startState }) => {
    const wanted = docChanged && languageOf(newDoc.sliceString(0, 200));
    return wanted && wanted !== override.get(startState) ? { effects: override.reconfigure(wanted) } : null;
  });
  return [Prec.highest(override.of(languageOf(source))), follow];
}

export const highlighting: JupyterFrontEndPlugin<void> = {
  id: "qdlab-jupyterlab:highlighting",
  description: "Highlights MLIR and LLVM IR, in magic cells and in files.",
  autoStart: true,
  requires: [IEditorExtensionRegistry, IEditorLanguageRegistry],
  activate: (_, extensions: IEditorExtensionRegistry, languages: IEditorLanguageRegistry) => {
    extensions.addExtension({
      name: "qdlab-magics",
      factory: ({ inline, model }) =>
        inline ? EditorExtensionRegistry.createImmutableExtension(byMagic(model.sharedModel.getSource())) : null,
    });
    for (const { name, suffix, language } of LANGUAGES) {
      const mime = `text/x-${language.name}`;
      if (languages.findByMIME(mime) || languages.findByExtension(suffix)) continue;
      languages.addLanguage({ name, mime, extensions: [suffix], support: new LanguageSupport(language) });
    }
  },
};
