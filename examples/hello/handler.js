exports.main = (event) => `Hello, ${event.extensions.request.query.name ?? "world"}\n`;
