export function tokens(language: string, line: string): [kind: string | null, text: string][];
