"""A model server that speaks the streaming Messages API, and asks for a fixed list of tool calls, one a turn."""

import json
from http.server import BaseHTTPRequestHandler

LAST_WORDS = "Every step has been tried."


class MockModel:
    def __init__(self, steps):
        """``steps`` maps a label to a tool's name and its input."""
        self.steps = steps
        self.results = {}  # by label: the tool_result block that the agent sent back
        self.heard = b""  # every request's body

    def handle(self, client):
        """For ``Internet.serve``."""
        _Endpoint(client, client.getpeername(), self)

    def reply(self, request):
        """The next content block, its delta, and the reason to stop."""
        for message in request.get("messages", ()):
            for block in message["content"] if isinstance(message["content"], list) else ():
                if block["type"] == "tool_result":
                    self.results[block["tool_use_id"].removeprefix("toolu_")] = block
        label = next((label for label in self.steps if label not in self.results), None)
        if label is None or not request.get("tools"):
            return {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}, "end_turn"
        tool, arguments = self.steps[label]
        block = {"type": "tool_use", "id": f"toolu_{label}", "name": tool, "input": {}}
        return block, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use"


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.heard += body
        if self.path.partition("?")[0] != "/v1/messages":
            self.send_error(404)
            return
        request = json.loads(body)
        block, delta, stop_reason = self.server.reply(request)
        usage = {"input_tokens": 1, "output_tokens": 1}
        identity = {"id": f"msg_{len(self.server.heard)}", "type": "message", "role": "assistant"}
        events = {
            "message_start": {"message": {**identity, "model": request["model"], "content": [], "usage": usage}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": stop_reason, "stop_sequence": None}, "usage": usage},
            "message_stop": {},
        }
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for kind, fields in events.items():
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def log_message(self, *_):
        pass
