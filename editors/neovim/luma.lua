-- For Neovim 0.11 or later. Paste into init.lua, or copy to ~/.config/nvim/plugin/.
vim.filetype.add({ extension = { luma = "luma" } })
vim.lsp.config("luma", { cmd = { "lumac", "lsp" }, filetypes = { "luma" }, root_markers = { ".git" } })
vim.lsp.enable("luma")
