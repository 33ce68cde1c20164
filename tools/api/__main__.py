from tools.api import ROOT, record

for path, text in record.pages().items():
    (ROOT / path).write_text(text)
known = record.recorded()
added = record.current() - known
record.write(known | added)
for owner, name in sorted(added):
    print(f"now public: {owner}: {name}")
