pragma journal_mode = wal;
pragma user_version = 1;
create table state (
    program text, context text, key text, value text not null,
    primary key (program, context, key)
) without rowid;
create table receipts (token text primary key) without rowid;
insert into state values ('main', '', 'n', '41');
