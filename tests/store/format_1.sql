-- A store of format 1, which every release must open. Never edit it.
PRAGMA application_id = 1953330034;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE collector_states (collector TEXT PRIMARY KEY, state BLOB NOT NULL);
INSERT INTO "collector_states" VALUES('flow',X'74656D706C61746573');
CREATE TABLE cursors (plugin TEXT PRIMARY KEY, acknowledged INTEGER NOT NULL);
INSERT INTO "cursors" VALUES('mqtt',0);
CREATE TABLE estimates (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, since cursors point at it
        start INTEGER NOT NULL,
        interval_s INTEGER NOT NULL,
        layout INTEGER NOT NULL REFERENCES layouts,
        summary TEXT NOT NULL,
        row_error BLOB NOT NULL,
        row_sample_age_s BLOB NOT NULL,
        coarse BLOB NOT NULL,
        measured BLOB NOT NULL,
        tm BLOB NOT NULL,
        low BLOB NOT NULL,
        high BLOB NOT NULL
    );
INSERT INTO "estimates" VALUES(1,60,60,1,'{"total_bps":36.0,"estimator":"shares","model_id":null,"recent_error":0.25,"sample_age_s":600,"sample_wanted":"stale","validated_share":0.5,"bands_calibrated":false,"readings_share":1.0,"residual":1e-7,"flow_ratio":null,"links_ignored":false}',X'0000003F0000803E0000C07F',X'0000000000C082400000000000C08240000000000000F87F',X'0000C07F0000E0400000504100000041',X'000100000000000000',X'000000000000803F0000004000004040000080400000A0400000C0400000E04000000041',X'000000000000003F0000803F0000C03F0000004000002040000040400000604000008040',X'0000000000000040000080400000C0400000004100002041000040410000604100008041');
CREATE TABLE layouts (id INTEGER PRIMARY KEY, description TEXT NOT NULL UNIQUE);
INSERT INTO "layouts" VALUES(1,'{"nodes":["ams","par","vie"],"groups":["west","west","east"],"at":["ams","ams","vie"],"transit":["hub"],"links":[["ams","hub",10.0,1],["hub","ams",10.0,1]],"self_traffic":true}');
CREATE TABLE readings (
        id INTEGER PRIMARY KEY,  -- the order of arrival, in which later readings replace earlier ones
        start INTEGER NOT NULL,
        interval_s INTEGER NOT NULL,
        fine INTEGER NOT NULL,  -- 1 for pairs and 0 for sums, kept apart so that each can be read or pruned alone
        layout INTEGER NOT NULL REFERENCES layouts,
        coverage INTEGER NOT NULL,  -- the same for batches of like pairs
        batch BLOB NOT NULL
    );
INSERT INTO "readings" VALUES(1,60,60,0,1,0,X'0300040000000000000000001C4000000000000002000100000000000000224000000000');
INSERT INTO "readings" VALUES(2,60,60,1,1,0,X'000001000001000000000000F03F0000003F');
CREATE INDEX readings_by_start ON readings (fine, start, interval_s);
CREATE INDEX samples_by_coverage ON readings (interval_s, coverage, start DESC) WHERE fine = 1;
CREATE INDEX estimates_by_start ON estimates (start);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('estimates',1);
COMMIT;
