declare module "capstan:policy/host@1.0.0" {
  const host: { text(symbol: number): string; log(line: string): void };
  export default host;
}
