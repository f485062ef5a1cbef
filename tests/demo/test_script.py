"""The script stays true to what the proxy does."""

from callmend.demo.script import MISSPELT, SOUND, WRONG
from callmend.demo.stage import set_up


async def test_each_scene_starts_as_its_list_says():
    async with set_up() as stage:
        store = stage.runtime.store
        for scenes, outcomes in ((SOUND, ["valid"]), (MISSPELT, ["repaired"]), (WRONG, ["reasked", "rejected"])):
            for scene in scenes:
                start = await store.head()
                await stage.ask(scene)
                await stage.runtime.recorder.flush()
                entries = [record.entry for record in (await store.following(start))[0]]
                assert (entries[0].outcome in outcomes, len(entries)) == (True, len(scene.tries)), scene.question
                assert entries[-1].execution in ("", "ok"), scene.question
