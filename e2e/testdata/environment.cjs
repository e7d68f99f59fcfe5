// An environment that speaks Fission's protocols v1 and v2. Its handlers take Node's request and return the body.
// Arguments: the port, and for v1 the path of the code.
const http = require("node:http");
const { statSync } = require("node:fs");
const { join } = require("node:path");
const { text } = require("node:stream/consumers");

const [port = "8888", code = "/userfunc/user"] = process.argv.slice(2);
let handler;

function load(path, body) {
  if (path === "/specialize") return require(code);
  const { filepath, functionName } = JSON.parse(body);
  if (statSync(filepath).isFile()) return require(filepath);
  const [file, name] = functionName.split(".");
  return require(join(filepath, file))[name];
}

http
  .createServer(async (request, response) => {
    const body = await text(request);
    try {
      if (handler) return response.end(handler(request));
      handler = load(request.url, body);
      response.writeHead(202).end();
    } catch (error) {
      console.error(error.stack.split("\n")[0]);
      response.writeHead(500).end(error.name);
    }
  })
  .listen(Number(port), "127.0.0.1");
