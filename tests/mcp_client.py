"""Drives `kfuse mcp` with the official client. Usage: python mcp_client.py PROGRAM"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

CORPUS = Path(__file__).parent / "cuda"


async def talk(session, folder, outside):
    progress = []

    async def keep(done, total, message):
        progress.append(message)

    async def call(tool, **arguments):
        result = await session.call_tool(tool, arguments, progress_callback=keep)
        return result.model_dump(by_alias=True)

    async def answer(tool, **arguments):
        result = await call(tool, **arguments)
        assert not result["isError"], result
        return result["structuredContent"]

    async def refusal(words, tool, **arguments):
        result = await call(tool, **arguments)
        assert result["isError"] and words in result["content"][0]["text"], result

    tools = {tool.name for tool in (await session.list_tools()).tools}
    assert tools == {"suggest", "list", "explain", "check", "bench"}, tools

    await refusal("no argument `file`", "suggest", file="model.cu")
    await refusal("true or false", "suggest", path="model.cu", verify="yes")
    await refusal("<PATH>", "suggest")
    await refusal("nothing", "check", names=["nothing"])
    await refusal("--out=..", "bench", names=["--out=.."])
    for path in ["..", "../outside/secret.cu", str(outside), "link", "new/../../outside"]:
        await refusal("is outside", "suggest", path=path)
        await refusal("is outside", "suggest", path="model.cu", write=path)
        await refusal("is outside", "bench", op=["add"], out=path)
        await refusal("is outside", "explain", names=["add"], profile=path)

    found = await answer("suggest", path=".", chain=["add_bias", "relu"], verify=True, write="out")
    [chain] = found["chains"]
    assert chain["fusable"] and chain["verification"]["outcome"] == "agrees", chain
    assert "add_bias_relu<<<" in (folder / "out/model.cu").read_text()
    assert any("linked.cu is outside" in note for note in found["notes"]), found

    listed = await answer("list", names=["softmax"])
    assert listed["operations"][0]["signature"].startswith("softmax(x: Tensor)"), listed
    explained = await answer("explain", names=["softmax"], shape=["64x128"])
    assert explained["explanations"][0]["plans"], explained
    progress.clear()
    checked = await answer("check", names=["fma"], precision=["f32"], cases=2, backend="cpu")
    assert [it["outcome"] for it in checked["checks"]] == ["ok"], checked
    assert progress[0].startswith("ok"), progress
    timed = await answer("bench", op=["add"], shape=["1024"], quick=True, backend="cpu")
    assert any(row["plan"] == "fused" and row["median_us"] > 0 for row in timed["rows"]), timed
    assert (folder / "results/report.html").is_file()


async def main(program):
    with tempfile.TemporaryDirectory() as scratch:
        folder, outside = Path(scratch, "project"), Path(scratch, "outside")
        folder.mkdir()
        outside.mkdir()
        shutil.copy(CORPUS / "bias_relu.cu", folder / "model.cu")
        shutil.copy(CORPUS / "demo.h", folder)
        shutil.copy(CORPUS / "bias_relu.cu", outside / "secret.cu")
        (folder / "link").symlink_to(outside)
        (folder / "linked.cu").symlink_to(outside / "secret.cu")
        server = StdioServerParameters(command=program, args=["mcp"], cwd=folder)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            await talk(session, folder, outside)
        assert [path.name for path in outside.iterdir()] == ["secret.cu"]
    print("The MCP client got what it should.")


if __name__ == "__main__":
    asyncio.run(main(str(Path(sys.argv[1]).resolve())))
