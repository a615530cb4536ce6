pragma user_version = 1;
create table spent (caller text primary key, millionths integer not null) without rowid;
insert into spent values ('reporting', 2500000);
create table charges (
    caller text, target text, calls integer not null, millionths integer not null,
    primary key (caller, target)
) without rowid;
insert into charges values ('reporting', 'tool:a-text.Slug', 5, 2500000);
