BEGIN TRANSACTION;
CREATE TABLE results (key blob primary key, result blob, stored real, expires real);
INSERT INTO "results" VALUES(X'F39F3E2AC783670FFE3EFB39100C2B6A88DE90F2E225B02B64ACE544AEC5104B',X'3431',1.7988838322950725556e+09,NULL);
CREATE INDEX expiry on results (expires) where expires is not null
    ;
COMMIT;
PRAGMA user_version = 1;
